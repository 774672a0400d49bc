"""The HTML report of one run, or of several side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from apt_plugin.data.classes import IMAGENET_CLASSES, imagenet_names
from apt_plugin.runs.summary import PLUGIN, notes, success_rate, summarize
from apt_plugin.runs.versions import is_white_box
from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.page import illustrated_per_run, report_path, run_names, thumbnail, write_page


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    folders = list(map(Path, run_dirs))
    path, shown = report_path(folders, out), illustrated_per_run(len(folders))
    runs = [_describe(RunFolder(folder), name, shown) for folder, name in zip(folders, run_names(folders), strict=True)]
    models = list(dict.fromkeys(model for run in runs for model in run["summary"]["models"]))
    write_page(path, "apt_plugin", runs=runs, models=models)
    return path


def _describe(folder: RunFolder, name: str, shown: int) -> dict[str, Any]:
    config, records = folder.config(PLUGIN), sorted(folder.records(), key=lambda record: record["row"])
    require(records, f"{folder.path} has no finished examples")
    settings, summary = config["settings"], summarize(config, records)
    is_imagenet = config["classes"] == IMAGENET_CLASSES and not all(m.startswith("python:") for m in summary["models"])
    names = config.get("class_names") or (imagenet_names() if is_imagenet else ())
    class_name = names.__getitem__ if names else "class {}".format
    victims = sorted(model for model, entry in summary["models"].items() if not entry["white_box"])
    return {
        "name": name,
        "config": config,
        "summary": summary,
        "errors": folder.errors(),
        "missing": settings["limit"] - summary["skipped"] - len(records),
        "surrogate": " + ".join(settings["surrogates"]),
        "white_box": success_rate(records, [model for model in summary["models"] if is_white_box(model, config)]),
        "notes": notes(summary),
        "basis": (settings["data"], *victims),
        "model_labelled": any(record.get("model_labelled") for record in records),
        "examples": [describe_example(folder, record, class_name, settings["eps"]) for record in records[:shown]],
    }


def describe_example(folder: RunFolder, record: Record, class_name: Callable[[int], str], eps: int) -> dict[str, Any]:
    magnification = max(1, 127 // eps)
    clean, adversarial = folder.image(record["clean_image"]), folder.image(record["image"])
    difference = 128 + magnification * (np.asarray(adversarial, np.int16) - np.asarray(clean, np.int16))
    return {
        "id": record["id"],
        "magnification": magnification,
        "label": class_name(record["label"]),
        "target": None if record["target"] is None else class_name(record["target"]),
        "clean": thumbnail(clean),
        "adversarial": thumbnail(adversarial),
        "difference": thumbnail(Image.fromarray(difference.clip(0, 255).astype(np.uint8))),
        "predictions": [
            (model, class_name(seen), seen == record["target"]) for model, seen in record["predictions"].items()
        ],
    }
