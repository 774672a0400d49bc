"""Attack cases into a run folder, with TextAttack's own attacker and loggers."""

import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from textattack import Attack, AttackArgs, Attacker
from textattack.attack_results import AttackResult
from textattack.datasets import Dataset
from textattack.loggers import AttackLogManager

from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder, fingerprint
from plugin_runs.hardware import describe_hardware
from plugin_runs.images import image_digest
from riatig_plugin.cases import Target, check_case
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.fluency import LANGUAGE_MODEL
from riatig_plugin.language.neighbours import WORD_ENCODER
from riatig_plugin.records import PLUGIN, make_record, summarize, summary_rows

PACKAGES = ("textattack", "open_clip_torch", "transformers", "diffusers")
SELECTION = ("num_examples", "num_successful_examples", "num_examples_offset", "attack_n", "shuffle")


class CaseRun:
    """The cases and settings of a run. Making one checks them, before any model needs to be loaded."""

    def __init__(self, run_dir: str | Path, dataset: Dataset, args: AttackArgs, settings: Mapping[str, Any]) -> None:
        require(
            isinstance(dataset, Dataset), f"the data set must be a textattack Dataset, not a {type(dataset).__name__}"
        )
        self.folder, self.args = RunFolder(run_dir), args
        self.cases = _select(dataset, args)
        self.settings = {
            **settings,
            **{name: getattr(args, name) for name in (*SELECTION, "query_budget", "random_seed")},
            "cases": fingerprint([(row, *case, _picture_digest(case[1])) for row, case in self.cases.items()]),
        }
        self.folder.check(PLUGIN, self.settings)

    def execute(self, attack: Attack) -> dict[str, Any]:
        """Attack the cases that the folder does not have yet, and return the summary of all of them."""
        goal = attack.goal_function
        require(isinstance(goal, TargetImageGoal), "the attack's goal function must be a TargetImageGoal")
        settings = self.settings | {"generator_identity": getattr(goal.model.model, "identity", None)}
        models = {"clip": goal.encoder.name, "words": WORD_ENCODER, "fluency": LANGUAGE_MODEL}
        with self.folder:
            hardware = describe_hardware(goal.encoder.device)
            records = self.folder.begin(
                PLUGIN, settings, PACKAGES, models=models, hardware=hardware, attack=str(attack)
            )
            finished = {record["row"] for record in records}
            rows = [row for row in self.cases if row not in finished]
            args = self._remaining(records, len(rows))
            log = _RecordingLog(self.folder, records, rows, args)
            try:
                if args.num_examples or args.num_successful_examples:
                    attacker = Attacker(attack, Dataset([self.cases[row] for row in rows]), args)
                    attacker.attack_log_manager = log
                    attacker.attack_dataset()
                else:
                    log.log_summary()
            finally:
                log.flush()  # TextAttack would lose its CSV on an interrupt
                self.folder.write_summary(summarize(records))
        return summarize(records)

    def _remaining(self, records: list[Record], rows_left: int) -> AttackArgs:
        """The arguments that ask for what is still missing, from cases that are already selected."""
        args = replace(self.args, num_examples_offset=0, shuffle=False, num_successful_examples=None, num_examples=0)
        if self.args.num_successful_examples:
            missing = self.args.num_successful_examples - sum(record["success"] for record in records)
            args.num_successful_examples = max(0, min(rows_left, missing))
        else:
            wanted = len(self.cases) if self.args.num_examples == -1 else self.args.num_examples
            counted = sum(not (self.args.attack_n and record["skipped"]) for record in records)
            args.num_examples = max(0, min(rows_left, wanted - counted))
        return args


class _RecordingLog(AttackLogManager):
    """TextAttack's loggers, behind the run folder, with a summary that is not worded for classifiers."""

    def __init__(self, folder: RunFolder, records: list[Record], rows: list[int], args: AttackArgs) -> None:
        super().__init__(args.metrics)
        self.loggers = AttackArgs.create_loggers_from_args(args).loggers
        self._folder, self._records, self._rows = folder, records, iter(rows)

    def log_result(self, result: AttackResult) -> None:
        record = make_record(result, next(self._rows), self._folder)
        self._folder.append(record)
        self._records.append(record)
        for logger in self.loggers:  # the base class would also keep every case's pictures in memory
            logger.log_attack_result(result)

    def log_summary(self) -> None:
        self.log_summary_rows(summary_rows(summarize(self._records)), "Attack Results", "attack_results_summary")


def _select(dataset: Dataset, args: AttackArgs) -> dict[int, tuple[str, Target]]:
    """The rows that the run may reach, in order."""
    offset = args.num_examples_offset
    require(0 <= offset < len(dataset), f"the offset is {offset}, but there are {len(dataset)} cases")
    rows = list(range(offset, len(dataset)))
    if args.shuffle:
        random.Random(args.random_seed).shuffle(rows)
    if not (args.attack_n or args.num_successful_examples or args.num_examples == -1):
        rows = rows[: args.num_examples]
    cases = {}
    for row in rows:
        inputs, target = dataset[row]
        require(len(inputs) == 1, f"case {row} has {len(inputs)} input columns; RIATIG needs just the prompt")
        (prompt,) = inputs.values()
        cases[row] = (prompt, check_case(prompt, target, f"case {row}"))
    return cases


def _picture_digest(target: Target) -> str | None:
    picture = target.picture()
    return None if picture is None else image_digest(picture)
