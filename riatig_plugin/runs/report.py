"""The HTML report of one run, or of several side by side."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from plugin_runs.errors import loading, require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.page import illustrated_per_run, report_path, run_names, thumbnail, write_page
from plugin_runs.runner import Plugin
from riatig_plugin.runs.outcomes import DOUBTS, describe_doubts, describe_outcomes, describe_system
from riatig_plugin.runs.records import EVALUATIONS, PLUGIN, ROLE_NAMES, UNKNOWN_ENCODER_NOTE, summarize


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    folders = list(map(Path, run_dirs))
    path, shown = report_path(folders, out), illustrated_per_run(len(folders))
    runs = [_describe(RunFolder(folder), name, shown) for folder, name in zip(folders, run_names(folders), strict=True)]
    words = {
        "role_names": ROLE_NAMES,
        "encoder_note": UNKNOWN_ENCODER_NOTE,
        "doubts": DOUBTS,
    }
    write_page(
        path, "riatig_plugin", runs=runs, describe_outcomes=describe_outcomes, describe_doubts=describe_doubts, **words
    )
    return path


def _describe(folder: RunFolder, name: str, shown: int) -> dict[str, Any]:
    config, records = folder.config(PLUGIN), sorted(folder.records(), key=lambda record: record["row"])
    require(records, f"{folder.path} has no finished cases")
    with loading(f"the evaluations of {folder.path}"):
        evaluations = [json.loads(path.read_bytes()) for path in sorted((folder.path / EVALUATIONS).glob("*.json"))]
    settings, summary = config["settings"], summarize(config, records)
    generator = str(settings.get("generator", "the generator"))
    return {
        "name": name,
        "config": config,
        "generator": generator,
        "system_notes": describe_system(generator, summary, settings.get("generator_identity")),
        "summary": summary,
        "errors": folder.errors(),
        "missing": summary["unfinished"],
        "evaluations": evaluations,
        "cases": [_case(folder, record) for record in records[:shown]],
        "other_cases": records[shown:][:1000],
    }


def _case(folder: RunFolder, record: Record) -> dict[str, Any]:
    pictures = {key: record[key] and thumbnail(folder.image(record[key])) for key in ("target_image", "image")}
    old, new = record["prompt"].split(), record["adversarial_prompt"].split()
    changes = [
        (kind == "equal", " ".join(old[i:j]), " ".join(new[k:m]))
        for kind, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes()
    ]
    return record | pictures | {"changes": changes}


RIATIG_RUNS = Plugin(PLUGIN, ("textattack", "open_clip_torch", "transformers", "diffusers"), summarize, write_report)
