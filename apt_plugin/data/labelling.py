"""Settle each example's label and target, once the models' classes are known."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from apt_plugin.data.classes import HARMLESS_TARGETS, IMAGENET_CLASSES, class_index
from apt_plugin.data.examples import Example
from plugin_runs.errors import require
from plugin_runs.folder import derive_seed

BASE_SAMPLE = 32
MANY_CLASSES = 100


def settle_classes(
    examples: Sequence[Example], classes: int, predict: Callable[[Example], int], seed: int
) -> list[Example]:
    """A missing label is the surrogate's prediction, and a missing target is drawn from the seed."""
    given = [
        replace(
            example,
            label=_index(example.label, example.class_folders, classes, example.id),
            target=_index(example.target, example.class_folders, classes, f"the target of {example.id}"),
        )
        for example in examples
    ]
    numbered = [example for example in examples if isinstance(example.label, int)]
    _check_base(numbered[:: -(-len(numbered) // BASE_SAMPLE) or 1], classes, predict)
    settled = []
    for example in given:
        label = predict(example) if example.label is None else example.label
        require(label != example.target, f"{example.id}: the target is the image's own class, {label}")
        target = example.target
        if target is None:
            choices = HARMLESS_TARGETS if classes == IMAGENET_CLASSES else range(classes)
            target = random.Random(derive_seed(seed, example.id)).choice([c for c in choices if c != label])
        settled.append(replace(example, label=label, target=target, model_labelled=example.label is None))
    return settled


def _index(value: int | str | None, folders: tuple[str, ...], classes: int, where: str) -> int | None:
    # A model that was trained on these very folders has their classes in sorted order, as ImageFolder gives them.
    if len(folders) == classes != IMAGENET_CLASSES and value in folders:
        return folders.index(value)
    return None if value is None else class_index(value, classes, where)


def _check_base(sample: Sequence[Example], classes: int, predict: Callable[[Example], int]) -> None:
    errors = [int(example.label or 0) - predict(example) for example in sample]
    enough = max(len(sample) / 2, 2 * errors.count(0) + 1, 2 if classes >= MANY_CLASSES else 8)  # to rule out chance
    for shift, advice in ((1, "subtract 1 from"), (-1, "add 1 to")):
        require(
            errors.count(shift) < enough,
            f"the labels seem to count from the wrong base: the surrogate agrees with {errors.count(0)} of "
            f"{len(sample)}, but would with {errors.count(shift)} if you {advice} each label and target",
        )
