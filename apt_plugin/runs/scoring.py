"""Predictions for a run's saved images."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product

from more_itertools import chunked, consume
from torch import nn
from tqdm import tqdm

from apt_plugin.models.named import Model, NamedModel, name_of
from apt_plugin.runs.versions import PREDICTIONS, set_aside_other_version
from apt_plugin.surrogate import borrowed
from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.runner import Recorded, Runner, recorded

SCORING_BATCH = 4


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
    unseen = list(dict.fromkeys(r["clean_image"] for r in records if r["clean_image"] not in model.clean_predictions))
    if unseen:
        model.clean_predictions.update(zip(unseen, model.predict(list(map(folder.image, unseen))), strict=True))
    for record, prediction in zip(records, model.predict([folder.image(r["image"]) for r in records]), strict=True):
        record.setdefault("predictions", {})[model.name] = prediction
        record.setdefault("clean_predictions", {})[model.name] = model.clean_predictions[record["clean_image"]]


def score_finished(runner: Runner, model: NamedModel, wanted: Callable[[Record], bool] = bool) -> None:
    """Give every `wanted` record the predictions of this very model."""
    folder, records = runner.folder, runner.folder.records()
    set_aside_other_version(model, folder, runner.config(), records)
    for record, key in product(records if model.is_opaque else (), PREDICTIONS):
        record[key].pop(model.name, None)
    if unscored := recorded(record for record in filter(wanted, records) if model.name not in record["predictions"]):
        batches = tqdm(list(chunked(unscored, SCORING_BATCH)), desc=model.name, unit="batch", leave=False)
        try:
            consume(runner.revisit(model.name, batches, partial(_score_batch, folder, model)))
        finally:
            folder.replace_records(records)


def _score_batch(folder: RunFolder, model: NamedModel, batch: Sequence[Recorded]) -> list[None]:
    score(folder, [item.record for item in batch], model)
    return []
