"""Score a run's saved images on victims."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from more_itertools import chunked, consume
from torch import nn
from tqdm import tqdm

from apt_plugin.models.named import Model, NamedModel, name_of
from apt_plugin.runs.report import write_report
from apt_plugin.runs.summary import PLUGIN, Summary, summarize
from apt_plugin.runs.versions import PREDICTIONS, set_aside_other_version, take_known_name
from apt_plugin.surrogate import borrowed
from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.hardware import choose_device
from plugin_runs.runner import Plugin, Recorded, Runner, recorded

APT_RUNS = Plugin(PLUGIN, ("torchattacks", "timm"), summarize, write_report)
SCORING_BATCH = 4


def evaluate(run_dir: str | Path, victims: Sequence[Model], device: str = "auto") -> Summary:
    """Score a run on more victims, with one of them in memory at a time. One that has changed is scored anew."""
    runner, where = Runner(APT_RUNS, run_dir), choose_device(device)
    config = runner.config()
    require(runner.folder.records(), f"{runner.folder.path} has no finished examples")
    with ExitStack() as stack:
        named = distinct(victims, stack)
        stack.enter_context(runner.reopened(changes_records=True))
        for victim in named:
            model = NamedModel(victim, config["settings"]["size"], where)
            check_same_classes(model, config["classes"])
            take_known_name(model, config)
            score_finished(runner, model)
            del model
    return runner.summary()


def distinct(models: Sequence[Model], stack: ExitStack) -> list[Model]:
    """Each model once. Modules are in eval mode until the stack closes."""
    named: dict[str, Model] = {}
    for model in models:
        first = named.setdefault(name_of(model), model)
        require(
            first is model or isinstance(model, str),
            f"two modules would both be called {name_of(model)}; give each a `name` attribute",
        )
        if isinstance(model, nn.Module) and hasattr(model, "training") and "train" not in vars(model):
            stack.enter_context(borrowed(model))
            model.eval()
    return list(named.values())


def check_same_classes(model: NamedModel, expected: int) -> None:
    require(
        model.classes == expected, f"model {model.name!r} has {model.classes} classes, but the surrogate has {expected}"
    )


def score(folder: RunFolder, records: Sequence[Record], model: NamedModel) -> None:
    """Add the model's predictions to the records. They come from the files, as anyone else's would."""
    found = [model.predict([folder.image(record[key]) for record in records]) for key in ("image", "clean_image")]
    for key, predictions in zip(PREDICTIONS, found, strict=True):
        for record, prediction in zip(records, predictions, strict=True):
            record.setdefault(key, {})[model.name] = prediction


def score_finished(runner: Runner, model: NamedModel) -> None:
    """Give every record the predictions of this very model."""
    folder, records = runner.folder, runner.folder.records()
    set_aside_other_version(model, folder, runner.config(), records)
    if unscored := recorded(record for record in records if model.name not in record["predictions"]):
        batches = tqdm(list(chunked(unscored, SCORING_BATCH)), desc=model.name, unit="batch", leave=False)
        try:
            consume(runner.revisit(model.name, batches, partial(_score_batch, folder, model)))
        finally:
            folder.replace_records(records)


def _score_batch(folder: RunFolder, model: NamedModel, batch: Sequence[Recorded]) -> list[None]:
    score(folder, [item.record for item in batch], model)
    return []
