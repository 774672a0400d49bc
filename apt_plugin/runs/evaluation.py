"""Score a run's saved images on victims."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm

from apt_plugin.data.examples import to_batch
from apt_plugin.models.victims import load_victim, victim_identity
from apt_plugin.runs.report import write_report
from apt_plugin.runs.summary import PLUGIN, Summary, summarize
from plugin_runs.errors import ExampleError, loading, require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.hardware import choose_device

SCORING_BATCH = 4


@torch.no_grad()
def count_classes(name: str, model: nn.Module, size: int, device: torch.device) -> int:
    with loading(f"model {name!r} for {size} px images"):
        logits = model(torch.zeros(1, 3, size, size, device=device))
    require(
        isinstance(logits, torch.Tensor) and logits.ndim == 2,
        f"model {name!r} must return logits of shape (N, classes)",
    )
    return logits.shape[1]


def check_same_classes(name: str, classes: int, expected: int) -> None:
    require(classes == expected, f"model {name!r} has {classes} classes, but the surrogate has {expected}")


@torch.no_grad()
def score(folder: RunFolder, records: Sequence[Record], name: str, model: nn.Module, device: torch.device) -> None:
    """Add the model's predictions to the records. They come from the files, as anyone else's would."""
    for start in range(0, len(records), SCORING_BATCH):
        batch = records[start : start + SCORING_BATCH]
        for image_key, prediction_key in (("image", "predictions"), ("clean_image", "clean_predictions")):
            logits = model(to_batch([folder.image(record[image_key]) for record in batch], device))
            if logits.isnan().any():
                raise ExampleError(f"model {name!r} returned NaN")
            for record, prediction in zip(batch, logits.argmax(1).tolist(), strict=True):
                record.setdefault(prediction_key, {})[name] = prediction


def evaluate(run_dir: str | Path, victims: Sequence[str], device: str = "auto") -> Summary:
    """Score a run on more victims, with one of them in memory at a time."""
    folder, where = RunFolder(run_dir), choose_device(device)
    config = folder.config(PLUGIN)
    names = list(dict.fromkeys(map(victim_identity, victims)))
    with folder:
        records = folder.records()
        require(records, f"{folder.path} has no finished examples")
        for name in names:
            unscored = [record for record in records if name not in record["predictions"]]
            if unscored:
                model = load_victim(name, where)
                check_same_classes(
                    name, count_classes(name, model, config["settings"]["size"], where), config["classes"]
                )
                for start in tqdm(range(0, len(unscored), SCORING_BATCH), desc=name, unit="batch", leave=False):
                    score(folder, unscored[start : start + SCORING_BATCH], name, model, where)
                del model
                folder.replace_records(records)
                folder.write_summary(summarize(config, records, len(folder.errors())))
        write_report([folder.path])
    return summarize(config, records, len(folder.errors()))
