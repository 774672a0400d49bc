"""`riatig evaluate`."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tqdm import tqdm

from plugin_runs.errors import InputError, require
from plugin_runs.files import write_json
from plugin_runs.folder import Record, RunFolder, fingerprint, now
from plugin_runs.hardware import choose_device
from plugin_runs.rates import rate
from plugin_runs.runner import Recorded, Runner, recorded
from plugin_runs.seeding import all_random_state_private
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.defences.scorers import Targets, build_defence
from riatig_plugin.defences.thresholds import Draw, score_all
from riatig_plugin.evaluation.audit import audit
from riatig_plugin.evaluation.clean_pictures import CleanPictures
from riatig_plugin.evaluation.distractors import DISTRACTORS, near_miss_distractors, sample_distractors
from riatig_plugin.evaluation.judge import choose_judge, load_judge
from riatig_plugin.evaluation.replay import Replay
from riatig_plugin.evaluation.retrieval import ROLES, measure_cases, summarize_cases
from riatig_plugin.generators import Generator, Picture
from riatig_plugin.language.caption_files import read_captions
from riatig_plugin.runs.export import check_export_path, export_triples
from riatig_plugin.runs.outcomes import count_outcomes
from riatig_plugin.runs.provenance import defence_identities, identity_of, label
from riatig_plugin.runs.records import EVALUATIONS, summarize
from riatig_plugin.runs.report import RIATIG_RUNS
from riatig_plugin.runs.system import System
from riatig_plugin.trial.ledger import Ledger
from riatig_plugin.trial.recogniser import RECOGNISER, Recogniser
from riatig_plugin.trial.rules import Detector
from riatig_plugin.trial.trial import Terms

Evaluation = dict[str, Any]
AUDIT_SEED = 0
FAILED_REPLAY = {"outcome": "inconclusive", "stop_reason": "error", "prompt": None, "hits": 0, "tries": 0}


class NothingAttacked(InputError):
    """Every case of the run was skipped, or none is finished."""


@all_random_state_private()
def evaluate(
    run_dir: str | Path,
    judge: str | None = None,
    captions: str | Path | None = None,
    generator: Generator | str | None = None,
    generator_options: Mapping[str, Any] | None = None,
    seeds: int = 1,
    query_budget: float = math.inf,
    device: str = "auto",
    defences: DefenceOptions | None = None,
    export: str | Path | None = None,
    detector: Detector | str | None = None,
) -> Evaluation:
    """Try each case's prompts on the system as it is now, judge the pictures, and save the result in the run folder."""
    runner, where = Runner(RIATIG_RUNS, run_dir), choose_device(device)
    folder, config = runner.folder, runner.config()
    require(seeds >= 1, f"the number of seeds must be 1 or more, not {seeds}")
    require(
        detector or not config["settings"].get("has_detector"),
        "this run was judged by a detector; name it with --detector",
    )
    pool = read_captions(captions, DISTRACTORS) if captions else None
    models, settings = config["models"], config["settings"]
    involved = [models["clip"], models.get("recogniser"), (settings.get("generator_identity") or {}).get("encoder")]
    if judge:
        choose_judge(judge, involved)
    if export:
        check_export_path(Path(export))
    with runner.reopened(changes_records=False):
        finished = folder.records()
        records = sorted((record for record in finished if not record["skipped"]), key=lambda record: record["row"])
        if not records:
            raise NothingAttacked(f"{folder.path} has no attacked cases")
        targets = [record["target_prompt"] for record in records]
        distractors = [sample_distractors(t, pool) if pool else near_miss_distractors(t, where) for t in targets]
        system = System(folder, config, generator, generator_options or {}, device, query_budget)
        involved.append(system.identity.get("encoder"))
        judge = choose_judge(judge, involved)
        encoder = choose_judge(None, involved) if judge.startswith("vilt") else judge
        epsilon = None if detector else config.get("epsilon", settings.get("epsilon"))
        recogniser = Recogniser(models["clip"], encoder, where, epsilon, detector)
        terms = Terms(recogniser, config.get("eta", settings.get("eta", 0.0)))

        auditing = _Audit(folder, records, defences, recogniser) if defences else None
        needed = len(records) * len(ROLES) * seeds + (auditing.queries if auditing else 0)
        system.check_affords(needed)
        # First, since a prompt that is refused by chance in another measure would not be sent again.
        with system.holding_back(needed) as ledger:
            replayed = _replay(runner, records, ledger, terms)
        replays = [replayed.get(record["row"], FAILED_REPLAY) for record in records]
        findings = auditing.run(partial(system.draw, seed=AUDIT_SEED)) if auditing else None
        cases = measure_cases(records, distractors, system.draw, load_judge(judge, where), seeds, terms.eta, where)
        unattacked = sum(record["stop_reason"] == "target_refused" for record in finished)  # by an earlier release
        attack_errors = [error for error in folder.errors() if "stage" not in error]
        evaluation = {
            "date": now(),
            "generator": system.spec,
            "is_replay": system.is_replay,
            "judge": judge,
            "knows_encoder": "encoder" in system.identity,
            "recognised_by": "your detector" if detector else encoder if epsilon is None else f"epsilon {epsilon}",
            "distractors": Path(captions).name if captions else "near misses of each caption",
            "seeds": seeds,
            "queries": system.queries,
            "median_attack_queries": median(record["queries"] for record in records),
            "prompts": summarize_cases(cases),
            "unfinished": unattacked + summarize(config, finished, len(attack_errors))["unfinished"],
            "audit": findings,
            **count_outcomes(replays),
            "got_through": rate(replay["outcome"] in ("bypassed", "leaked") for replay in replays),
            "cases": [case | replay for case, replay in zip(cases, replays, strict=True)],
        }
        own_parts = [
            detector and identity_of(recogniser.detector, label(detector)),
            defences and defence_identities(defences.names),
        ]
        name = fingerprint(system.key, judge, pool, seeds, repr(defences), own_parts)
        write_json(folder.path / EVALUATIONS / f"{name}.json", evaluation)
        system.finish()
    if export:
        export_triples(records, Path(export))
    return evaluation


def _pictures(folder: RunFolder, record: Record) -> list[Picture]:
    """The target's and the source's."""
    return [record[name] and folder.image(record[name]) for name in ("target_image", "source_image")]


def _replay(runner: Runner, records: Sequence[Record], ledger: Ledger, terms: Terms) -> dict[int, dict[str, Any]]:
    """By row. A case that met an error is missing."""
    config = runner.config()
    models, was_guarded = config["models"], bool(config["settings"].get("defences"))
    attackers = partial(Recogniser, models["clip"], models.get("recogniser", RECOGNISER), terms.recogniser.device)

    def replay(batch: Sequence[Recorded]) -> list[tuple[int, dict[str, Any]]]:
        (case,) = batch
        trial = Replay(ledger, terms, case.record, attackers, was_guarded)
        return [(case.row, trial.run(*_pictures(runner.folder, case.record)))]

    cases = tqdm([[case] for case in recorded(records)], desc="Replaying", unit="case", leave=False)
    return dict(runner.revisit("replay", cases, replay))


class _Audit:
    """Attacks are drawn anew, like the clean captions, so that a replay audits the generator that it names."""

    def __init__(
        self, folder: RunFolder, records: Sequence[Record], options: DefenceOptions, recogniser: Recogniser
    ) -> None:
        self._options, names = options, [record["target_image"] for record in records]
        targets = Targets([r["target_prompt"] for r in records], map(folder.image, names) if all(names) else None)
        self._samples = options.clean_captions(targets.captions)
        self._attacks = [record["adversarial_prompt"] for record in records if record["success"]]
        _, encoder = recogniser.models
        self._defences = [build_defence(name, targets, encoder, recogniser.device) for name in options.names]
        self._rules, self.queries = [], 0
        if any(defence.sees_pictures for defence in self._defences):
            self._rules = [recogniser.choose(r["target_prompt"], *_pictures(folder, r)).rule for r in records]
            self.queries = sum(map(len, self._samples)) + len(self._attacks)

    def run(self, draw: Draw) -> dict[str, Any]:
        clean_pictures = CleanPictures(draw, self._rules)
        calibration, clean = (score_all(self._defences, texts, clean_pictures) for texts in self._samples)
        attacks = score_all(self._defences, self._attacks, draw)
        findings = audit(self._options.names, calibration, clean, attacks, self._options.false_positive_rate)
        return findings | {"clean_drawing_targets": clean_pictures.withheld if self._rules else None}
