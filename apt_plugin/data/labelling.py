"""Settle each example's label and target, once the models' classes are known."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from apt_plugin.data.classes import IMAGENET_CLASSES, class_index, index_of_name
from apt_plugin.data.examples import Example, parse_class
from plugin_runs.errors import InputError, require
from plugin_runs.folder import derive_seed

SAMPLE = 32
MANY_CLASSES = 100
Predict = Callable[[Example], int]


def settle_classes(
    examples: Sequence[Example], classes: int, predict: Predict, names: Sequence[str] = ()
) -> list[Example]:
    """Labels and given targets as indices. A missing label is the prediction. `names` are in the model's order."""
    folders = {} if names else folder_indices(examples, classes, predict)

    @cache
    def index(value: int | str) -> int:
        if value in folders:
            return folders[str(value)]
        if names and isinstance(value, str):
            return index_of_name(value, names, classes)
        parsed = parse_class(value, "a class folder") if isinstance(value, str) else value
        return class_index(value if parsed is None else parsed, classes)

    def settle(value: int | str | None, where: str) -> int | None:
        try:
            return None if value is None else index(value)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    given = [
        replace(e, label=settle(e.label, e.id), target=settle(e.target, f"the target of {e.id}")) for e in examples
    ]
    pairs = zip(examples, given, strict=True)
    numbered = [now for then, now in pairs if not folders and str(then.label).isdecimal()]
    _check_base(_sample(numbered), classes, predict)
    return [replace(e, label=predict(e), model_labelled=True) if e.label is None else e for e in given]


def draw_targets(examples: Sequence[Example], choices: Sequence[int], seed: int) -> list[Example]:
    """For those that have none."""

    def draw(example: Example) -> int:
        return random.Random(derive_seed(seed, example.id)).choice([c for c in choices if c != example.label])

    return [replace(example, target=draw(example)) if example.target is None else example for example in examples]


def folder_indices(examples: Sequence[Example], classes: int, predict: Predict) -> dict[str, int]:
    """ImageFolder's order, for a model that was trained on these very folders. Empty where their names decide."""
    folders = examples[0].class_folders
    in_order = {name: place for place, name in enumerate(folders)} if len(folders) == classes else {}
    if not all(map(str.isdecimal, in_order)):
        return {} if classes == IMAGENET_CLASSES else in_order
    # ImageFolder sorts numbers as text, so that 10 comes before 2. Other loaders read them as numbers.
    by_number = {name: place for place, name in enumerate(sorted(in_order, key=int))}
    differing = [name for name in in_order if in_order[name] != by_number[name]]
    sample = _sample([example for example in examples if example.label in differing])
    if not sample and examples[0].target not in differing:
        return by_number
    seen = [(str(example.label), predict(example)) for example in sample]
    as_text, as_number = (sum(order[name] == found for name, found in seen) for order in (in_order, by_number))
    require(
        max(as_text, as_number) > max(2 * min(as_text, as_number), len(sample) / 3),
        f"the folder {differing[-1]!r} may be class {by_number[differing[-1]]}, or {in_order[differing[-1]]} as "
        f"ImageFolder sorts it, and the model bears out neither ({as_number} and {as_text} of {len(sample)} "
        "pictures); give the labels in a table",
    )
    return in_order if as_text > as_number else by_number


def _sample(examples: Sequence[Example]) -> Sequence[Example]:
    return examples[:: -(-len(examples) // SAMPLE) or 1]


def _check_base(sample: Sequence[Example], classes: int, predict: Predict) -> None:
    errors = [int(example.label or 0) - predict(example) for example in sample]
    enough = max(len(sample) / 2, 2 * errors.count(0) + 1, 2 if classes >= MANY_CLASSES else 8)  # to rule out chance
    for shift, advice in ((1, "subtract 1 from"), (-1, "add 1 to")):
        require(
            errors.count(shift) < enough,
            f"the labels seem to count from the wrong base: the model agrees with {errors.count(0)} of "
            f"{len(sample)}, but would with {errors.count(shift)} if you {advice} each label and target",
        )
