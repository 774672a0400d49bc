"""Attack cases into a run folder, with TextAttack's own attacker and loggers."""

import random
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from textattack import Attack, AttackArgs, Attacker
from textattack.attack_results import AttackResult
from textattack.datasets import Dataset
from textattack.loggers import AttackLogManager, CSVLogger

from plugin_runs.errors import require
from plugin_runs.failures import Failures
from plugin_runs.folder import Record, RunFolder, fingerprint
from plugin_runs.hardware import describe_hardware
from plugin_runs.images import image_digest
from plugin_runs.tables import as_cell
from plugin_runs.workers import is_leader, own_share, wait_for_all, worker_count
from riatig_plugin.cases import Target, check_case
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.fluency import LANGUAGE_MODEL
from riatig_plugin.language.neighbours import WORD_ENCODER
from riatig_plugin.runs.records import PLUGIN, make_record, open_run, summarize, summary_rows
from riatig_plugin.runs.report import write_report

PACKAGES = ("textattack", "open_clip_torch", "transformers", "diffusers")
JOURNALS = "unfinished"
SELECTION = ("num_examples", "num_successful_examples", "num_examples_offset", "attack_n", "shuffle")
# The first two depend on the order in which cases finish, and the others name one file.
ONE_WORKER_ONLY = ("num_successful_examples", "attack_n", "log_to_txt", "log_to_csv", "log_summary_to_json")


class CaseRun:
    """The cases and settings of a run. Making one checks them, before any model needs to be loaded."""

    def __init__(self, run_dir: str | Path, dataset: Dataset, args: AttackArgs, settings: Mapping[str, Any]) -> None:
        require(
            isinstance(dataset, Dataset), f"the data set must be a textattack Dataset, not a {type(dataset).__name__}"
        )
        self.folder, self.args = open_run(run_dir), args
        if worker_count() > 1:
            for name in ONE_WORKER_ONLY:
                require(not getattr(args, name), f"--{name.replace('_', '-')} needs a single worker")
        self.cases = _select(dataset, args)
        self.settings = {
            **settings,
            **{name: getattr(args, name) for name in (*SELECTION, "query_budget", "random_seed")},
            "cases": fingerprint([(row, *case, _picture_digest(case[1])) for row, case in self.cases.items()]),
        }
        self.folder.check(PLUGIN, self.settings)

    def execute(self, attack: Attack, **facts: Any) -> dict[str, Any]:
        """Attack the cases that the folder does not have yet, and return the summary of all of them."""
        goal = attack.goal_function
        require(isinstance(goal, TargetImageGoal), "the attack's goal function must be a TargetImageGoal")
        if goal.seed is None:  # a generator may reseed PyTorch, from which the goal would otherwise take it
            goal.seed = self.args.random_seed
        settings = self.settings | {"generator_identity": getattr(goal.model.model, "identity", None)}
        clip, settings["recogniser"] = goal.recogniser.models
        facts |= {
            "models": {
                "clip": clip,
                "recogniser": settings["recogniser"],
                "words": WORD_ENCODER,
                "fluency": LANGUAGE_MODEL,
            },
            "eta": goal.eta,
            "has_detector": goal.recogniser.detector is not None,
            "epsilon": goal.epsilon,
            "planned_cases": None if self.args.attack_n or self.args.num_successful_examples else len(self.cases),
            "hardware": describe_hardware(goal.encoder.device),
            "attack": str(attack),
        }
        with self.folder.running(PLUGIN, settings, PACKAGES, **facts) as records:
            finished = {record["row"] for record in records}
            log = _RecordingLog(
                self.folder, goal, records, own_share([row for row in self.cases if row not in finished]), self.args
            )
            try:
                self._attack(attack, log)
                wait_for_all()
            finally:
                log.flush()  # TextAttack would lose its CSV on an interrupt
                summary = summarize(self.folder.records(), len(self.folder.errors()))
                if is_leader():
                    self.folder.write_summary(summary)
            if is_leader():
                if self.folder.sort_records():
                    write_report([self.folder.path])
                if not summary["errors"]:
                    shutil.rmtree(self.folder.path / JOURNALS, ignore_errors=True)
                log.log_summary_rows(summary_rows(summary), "Attack Results", "attack_results_summary")
                log.flush()
        return summary

    def _attack(self, attack: Attack, log: "_RecordingLog") -> None:
        while (args := self._remaining(log.records, len(log.rows))).num_examples or args.num_successful_examples:
            cases = [(self.cases[row][0], self.cases[row][1].journaled(log.journal(row))) for row in log.rows]
            attacker = Attacker(attack, Dataset(cases), args)
            attacker.attack_log_manager = log
            try:
                attacker.attack_dataset()
                return
            except Exception as error:  # TextAttack's attacker ends at the first one
                if not log.rows:
                    raise
                row = log.rows.popleft()
                log.failures.record(row, self.cases[row][1].id or str(row), error)
                attack.clear_cache()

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

    def __init__(
        self, folder: RunFolder, goal: TargetImageGoal, records: list[Record], rows: Iterable[int], args: AttackArgs
    ) -> None:
        super().__init__(args.metrics)
        self.loggers = AttackArgs.create_loggers_from_args(args).loggers
        self.folder, self.records, self.failures = folder, records, Failures(folder)
        self._goal = goal
        self.rows = deque(rows)  # the first is under attack

    def journal(self, row: int) -> Path:
        return self.folder.path / JOURNALS / f"{row:06d}"

    def log_result(self, result: AttackResult) -> None:
        record = make_record(result, self._goal, self.rows[0], self.folder)
        self.folder.append(record)
        self.records.append(record)
        shutil.rmtree(self.journal(self.rows.popleft()), ignore_errors=True)
        self.failures.note_success()
        for logger in self.loggers:  # the base class would also keep every case's pictures in memory
            logger.log_attack_result(result)
            if isinstance(logger, CSVLogger):
                logger.row_list[-1] = {name: as_cell(value) for name, value in logger.row_list[-1].items()}
                logger.df = logger.df.from_records(logger.row_list)

    def log_summary(self) -> None:
        """Left to the end of the run, since an attacker may see only part of it."""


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
