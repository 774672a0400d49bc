"""Before any attack: does the model, as it was given to us, classify the clean pictures?"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from apt_plugin.models.classifier import Classifier
from apt_plugin.models.named import NamedModel
from apt_plugin.runs.audit.subject import Subject
from apt_plugin.runs.scoring import SCORING_BATCH
from plugin_runs.errors import InputError, require
from plugin_runs.rates import is_beyond_chance, rate

SAMPLE, REPEATS = 128, 16
GOOD_ACCURACY = 0.9
CLEAR_GAIN = 0.15  # of accuracy, from another preprocessing or class order
LEAST_SKILL = 0.2  # the share of the way from guessing to perfection
NORMALIZATIONS = {
    "ImageNet's mean and std": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "values from 0 to 1": ((0.0,), (1.0,)),
    "values from -1 to 1": ((0.5,), (0.5,)),
    "values from 0 to 255": ((0.0,), (0.00392157,)),
}


def check_clean(subject: Subject) -> dict[str, Any]:
    """Stops at a wrong preprocessing or class order. Otherwise it returns what it has found."""
    groups = subject.first_of_each_class(max(2, SAMPLE // len(subject.present)))[: SAMPLE // 2]
    pictures = [subject.read(example) for group in groups for example in group]
    labels = np.array([example.label for group in groups for example in group])

    def predict(model: NamedModel, count: int = SAMPLE, seed: int = 0) -> np.ndarray:
        return np.concatenate([model.predict(batch, seed) for batch in chunked(pictures[:count], SCORING_BATCH)])

    started = time.perf_counter()
    found = predict(subject.model)
    seconds, right = (time.perf_counter() - started) / len(found), found == labels
    if right.mean() < GOOD_ACCURACY and not subject.model.is_opaque:
        others = {advice: predict(model) == labels for advice, model in _other_preprocessing(subject.model).items()}
        advice, better = max(others.items(), key=lambda other: other[1].sum(), default=("", right))
        require(
            better.mean() < right.mean() + CLEAR_GAIN or not _is_clear(better, right),
            f"the preprocessing seems wrong: the model classifies {right.sum()} of {len(right)} clean pictures "
            f"correctly, but {better.sum()} {advice}",
        )
    if not (is_constant := len(set(found)) == 1):
        _check_order(labels, found, subject.shown_names)
        require(
            has_skill(right.mean(), subject.model.classes, LEAST_SKILL),
            f"the model classifies only {right.sum()} of {len(right)} clean pictures correctly; check its "
            "preprocessing (--mean, --std, --size) and the order of its classes (--classes)",
        )
    return {
        "accuracy": rate(right.tolist()),
        "is_constant": is_constant,
        "is_random": _is_random(subject.model, pictures[0])
        or bool((predict(subject.model, REPEATS, 1) != found[:REPEATS]).any()),
        "seconds": seconds,
    }


def has_skill(accuracy: float, classes: int, least: float) -> bool:
    return accuracy >= 1 / classes + least * (1 - 1 / classes)


def _is_clear(better: np.ndarray, right: np.ndarray) -> bool:
    """A few pictures can show no more than that all of them become right."""
    return bool(better.all()) or is_beyond_chance(int((better & ~right).sum()), int((right & ~better).sum()))


def _is_random(model: NamedModel, picture: Any) -> bool:
    return not torch.allclose(model.logits([picture], 0), model.logits([picture], 1), 1e-3, 1e-3)


class _Swapped(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1)


def _other_preprocessing(model: NamedModel) -> dict[str, NamedModel]:
    """Each normalization takes the place of the model's own, where we can see that."""
    if model.mode != "RGB":
        return {}
    own, imagenets = model.module, map(torch.tensor, NORMALIZATIONS["ImageNet's mean and std"])
    stages = {
        "with its channels in the order blue, green, red": _Swapped(),
        "with one normalization less; it seems to be applied twice": _undoing(*imagenets),
    }
    for name, (mean, std) in NORMALIZATIONS.items():
        flags = f"--mean {' '.join(map(str, mean))} --std {' '.join(map(str, std))}"
        stage = Classifier(_undoing(own.mean, own.std) if isinstance(own, Classifier) else nn.Identity(), mean, std)
        stages[f"with {name}: give {flags} for a file, or wrap a module as Classifier(model, {mean}, {std})"] = stage
    return {advice: model.behind(stage.to(model.device), "") for advice, stage in stages.items()}


def _undoing(mean: Tensor, std: Tensor) -> nn.Module:
    return Classifier(nn.Identity(), (-mean / std).flatten().tolist(), (1 / std).flatten().tolist())


def _check_order(labels: np.ndarray, found: np.ndarray, names: Sequence[str]) -> None:
    """One picture fits any order, so only the further pictures that agree with it count."""
    rows, columns, pairs = sorted(set(labels)), sorted(set(found)), Counter(zip(labels, found, strict=True))
    agreeing = np.array([[max(0, pairs[row, column] - 1) for column in columns] for row in rows])
    places = zip(*linear_sum_assignment(agreeing, maximize=True), strict=True)
    moved = [(rows[i], columns[j]) for i, j in places if agreeing[i, j] and rows[i] != columns[j]]
    gain = sum(pairs[label, seen] - max(1, pairs[label, label]) for label, seen in moved)
    if len(moved) > 1 and gain >= CLEAR_GAIN * (len(labels) - len(rows)):
        shown = "; ".join(f"{names[label]!r} as class {seen}, which is {names[seen]!r}" for label, seen in moved[:3])
        raise InputError(
            f"the order of the classes seems wrong: the model sees {shown}. List their names in the model's order "
            "with --classes"
        )
