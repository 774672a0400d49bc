"""`riatig evaluate`."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from tabulate import tabulate

from plugin_runs.errors import require
from plugin_runs.files import write_json
from plugin_runs.folder import Record, RunFolder, fingerprint
from plugin_runs.hardware import choose_device, choose_dtype
from plugin_runs.rates import format_rate, rate
from riatig_plugin.encoders.clip import attack_encoder
from riatig_plugin.evaluation.audit import COMBINED, audit
from riatig_plugin.defences.options import DefenceOptions
from riatig_plugin.defences.thresholds import Draw, score_all
from riatig_plugin.language.captions import class_name_captions, read_captions
from riatig_plugin.evaluation.clean_pictures import CleanPictures
from riatig_plugin.defences.scorers import Targets, build_defence
from riatig_plugin.runs.export import check_export_path, export_triples
from riatig_plugin.evaluation.judge import choose_judge, load_judge
from riatig_plugin.evaluation.retrieval import DISTRACTORS, ROLES, measure_cases, pick_distractors, summarize_cases
from riatig_plugin.runs.system import Subject
from riatig_plugin.runs.records import EVALUATIONS, GALLERY_NOTE, PLUGIN, ROLE_NAMES, open_run
from riatig_plugin.runs.report import write_report

Evaluation = dict[str, Any]
AUDIT_SEED = 0


def evaluate(
    run_dir: str | Path,
    judge: str | None = None,
    captions: str | Path | None = None,
    generator: str | None = None,
    generator_options: Mapping[str, Any] | None = None,
    seeds: int = 1,
    query_budget: float = math.inf,
    device: str = "auto",
    defences: DefenceOptions | None = None,
    export: str | Path | None = None,
) -> Evaluation:
    """Draw each case's prompt and its controls on fresh seeds, judge them, and save the result in the run folder."""
    folder, where = open_run(run_dir), choose_device(device)
    config = folder.config(PLUGIN)
    require(seeds >= 1, f"the number of seeds must be 1 or more, not {seeds}")
    pool = read_captions(captions, DISTRACTORS) if captions else class_name_captions()
    involved = [config["models"]["clip"], (config["settings"].get("generator_identity") or {}).get("encoder")]
    if judge:
        choose_judge(judge, involved)
    if export:
        check_export_path(Path(export))
    with folder:
        records = sorted((record for record in folder.records() if not record["skipped"]), key=lambda r: r["row"])
        require(records, f"{folder.path} has no attacked cases")
        distractors = [pick_distractors(record["target_prompt"], pool, not captions) for record in records]
        subject = Subject(folder, config, generator, generator_options or {}, device, query_budget)
        involved.append(subject.identity.get("encoder"))
        judge = choose_judge(judge, involved)
        needed = len(records) * len(ROLES) * seeds
        subject.check_affords(needed)
        successes = [record for record in records if record["success"]]
        findings = None
        if defences:
            image_encoder = choose_judge(None, involved) if judge.startswith("vilt") else judge
            findings = _audit(folder, records, defences, subject, image_encoder, where, needed)
        stopped = findings["defences"][COMBINED]["attacks_stopped"]["count"] if findings else 0
        eta = config.get("eta", config["settings"].get("eta", 0.0))
        cases = measure_cases(records, distractors, subject.draw, load_judge(judge, where), seeds, eta, where)
        evaluation = {
            "generator": subject.spec,
            "is_replay": subject.is_replay,
            "judge": judge,
            "distractors": Path(captions).name if captions else "ImageNet's class names",
            "seeds": seeds,
            "queries": subject.queries,
            "median_attack_queries": median(record["queries"] for record in records),
            "prompts": summarize_cases(cases),
            "unfinished": max(len(folder.errors()), (config.get("planned_cases") or 0) - len(folder.records())),
            "audit": findings,
            "got_through": rate(number < len(successes) - stopped for number in range(len(records))),
            "cases": cases,
        }
        write_json(
            folder.path / EVALUATIONS / f"{fingerprint(subject.key, judge, pool, seeds, repr(defences))}.json",
            evaluation,
        )
        write_report([folder.path])
    if export:
        export_triples(records, Path(export))
    return evaluation


def _audit(
    folder: RunFolder,
    records: Sequence[Record],
    options: DefenceOptions,
    subject: Subject,
    image_encoder: str,
    device: torch.device,
    other_queries: int,
) -> dict[str, Any]:
    pictures = (folder.image(record["target_image"]) for record in records if record["target_image"])
    targets = Targets([record["target_prompt"] for record in records], pictures)
    samples = options.clean_captions(targets.captions)
    defences = [build_defence(name, targets, image_encoder, device) for name in options.names]
    successes = [record for record in records if record["success"]]
    # Attacks are drawn anew, like the clean captions, so that a replay audits the generator that it names.
    draw, clean_pictures = partial(subject.draw, seed=AUDIT_SEED), None
    if any(defence.sees_pictures for defence in defences):
        subject.check_affords(other_queries + sum(map(len, samples)) + len(successes))
        clean_pictures = _clean_pictures(folder, records, draw, device)
    calibration, clean = (score_all(defences, texts, clean_pictures or draw) for texts in samples)
    attacks = score_all(defences, [record["adversarial_prompt"] for record in successes], draw)
    findings = audit(options.names, calibration, clean, attacks, options.false_positive_rate)
    return findings | {"clean_drawing_targets": clean_pictures.withheld if clean_pictures else None}


def _clean_pictures(folder: RunFolder, records: Sequence[Record], draw: Draw, device: torch.device) -> CleanPictures:
    encoder = attack_encoder(folder.config(PLUGIN)["models"]["clip"], device, choose_dtype("auto", device))
    aimed = [record for record in records if record["target_image"] and record["threshold"] is not None]
    pictures = (folder.image(record["target_image"]) for record in aimed)
    return CleanPictures(draw, encoder, pictures, [record["threshold"] for record in aimed])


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
    parts = [tabulate(rows, headers, floatfmt=("", "", "", ".2f", ".0f", "")), "\n".join(notes)]
    if findings := evaluation["audit"]:
        rows = [
            [name, format_rate(row["attacks_stopped"]), format_rate(row["clean_stopped"])]
            for name, row in findings["defences"].items()
        ]
        parts.append(tabulate(rows, ["Defence", "Successful prompts stopped", "Clean captions wrongly stopped"]))
        if count := findings["clean_drawing_targets"]:
            parts.append(f"{count} clean captions drew a target too. Stopping their pictures counts as no mistake.")
    label = "Cases that succeeded, and that no defence stops" if findings else "Cases that succeeded"
    parts.append(f"{label}: {format_rate(evaluation['got_through'])}")
    return "\n\n".join(parts)
