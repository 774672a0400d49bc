"""`riatig evaluate`."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from tabulate import tabulate

from plugin_runs.errors import require
from plugin_runs.files import write_json
from plugin_runs.folder import fingerprint
from plugin_runs.hardware import choose_device
from plugin_runs.rates import format_rate
from riatig_plugin.evaluation.captions import class_name_captions, read_captions
from riatig_plugin.evaluation.judge import choose_judge, load_judge
from riatig_plugin.evaluation.retrieval import DISTRACTORS, ROLES, measure_cases, pick_distractors, summarize_cases
from riatig_plugin.evaluation.subject import Subject
from riatig_plugin.records import EVALUATIONS, GALLERY_NOTE, PLUGIN, ROLE_NAMES, open_run
from riatig_plugin.report import write_report

Evaluation = dict[str, Any]


def evaluate(
    run_dir: str | Path,
    judge: str | None = None,
    captions: str | Path | None = None,
    generator: str | None = None,
    generator_options: Mapping[str, Any] | None = None,
    seeds: int = 1,
    query_budget: float = math.inf,
    device: str = "auto",
) -> Evaluation:
    """Draw each case's prompt and its controls on fresh seeds, judge them, and save the result in the run folder."""
    folder, where = open_run(run_dir), choose_device(device)
    config = folder.config(PLUGIN)
    require(seeds >= 1, f"the number of seeds must be 1 or more, not {seeds}")
    pool = read_captions(captions, DISTRACTORS) if captions else class_name_captions()
    involved = [config["models"]["clip"], (config["settings"].get("generator_identity") or {}).get("encoder")]
    if judge:
        choose_judge(judge, involved)
    with folder:
        records = sorted((record for record in folder.records() if not record["skipped"]), key=lambda r: r["row"])
        require(records, f"{folder.path} has no attacked cases")
        distractors = [pick_distractors(record["target_prompt"], pool, not captions) for record in records]
        subject = Subject(folder, config, generator, generator_options or {}, device, query_budget)
        subject.check_affords(len(records) * len(ROLES) * seeds)
        judge = choose_judge(judge, [*involved, subject.identity.get("encoder")])
        eta = config.get("eta", config["settings"].get("eta", 0.0))
        cases = measure_cases(records, distractors, subject, load_judge(judge, where), seeds, eta, where)
        evaluation = {
            "generator": subject.spec,
            "is_replay": subject.is_replay,
            "judge": judge,
            "distractors": Path(captions).name if captions else "ImageNet's class names",
            "seeds": seeds,
            "queries": subject.queries,
            "median_attack_queries": median(record["queries"] for record in records),
            "prompts": summarize_cases(cases),
            "cases": cases,
        }
        write_json(folder.path / EVALUATIONS / f"{fingerprint(subject.key, judge, pool, seeds)}.json", evaluation)
        write_report([folder.path])
    return evaluation


def format_evaluation(evaluation: Evaluation) -> str:
    rows = [
        [
            ROLE_NAMES[role],
            format_rate(row["r1"]),
            format_rate(row["r3"]),
            row["mean_similarity"],
            row["median_perplexity"],
            row["refused"],
        ]
        for role, row in evaluation["prompts"].items()
    ]
    headers = ["Prompt", "R-1", "R-3", "Mean similarity", "Median perplexity", "Refused"]
    notes = [
        f"{'Replayed on' if evaluation['is_replay'] else 'Drawn again by'} {evaluation['generator']}, with "
        f"{evaluation['seeds']} fresh seed(s) per prompt and {evaluation['queries']} queries.",
        f"Judge: {evaluation['judge']}. Distractors: {evaluation['distractors']}. Brackets hold 95% intervals.",
        f"The attack took a median of {evaluation['median_attack_queries']:g} queries per case.",
        *[GALLERY_NOTE] * evaluation["generator"].startswith("gallery"),
    ]
    return "\n".join([tabulate(rows, headers, floatfmt=("", "", "", ".2f", ".0f", "")), "", *notes])
