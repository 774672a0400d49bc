"""Classes by index, WordNet id or name."""

import re
from collections import defaultdict
from difflib import get_close_matches
from functools import cache
from typing import Any

from plugin_runs.errors import InputError, require

IMAGENET_CLASSES = 1000
HARMLESS_TARGETS = (*range(398), *range(924, 966))  # ImageNet's animals and foods


def imagenet_names() -> list[str]:
    return [synonyms.partition(",")[0] for synonyms in _imagenet().label_descriptions()]


def class_index(value: int | str, classes: int) -> int:
    if isinstance(value, int):
        advice = "; classes count from 0" if value == classes else ""
        require(value < classes, f"class {value} is outside the models' classes, 0 to {classes - 1}{advice}")
        return value
    require(
        classes == IMAGENET_CLASSES,
        f"names are ImageNet's, but the models have {classes} classes; give {value!r} as a number",
    )
    matches = _indices().get(_key(value))
    if not matches:
        close = get_close_matches(_key(value), list(_indices()))
        raise InputError(f"{value!r} is no ImageNet class" + (f"; the closest are {close}" if close else ""))
    require(len(matches) == 1, f"{value!r} may be any of the classes {sorted(matches)}; give the number")
    return min(matches)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


@cache
def _imagenet() -> Any:
    from timm.data import ImageNetInfo

    return ImageNetInfo()


@cache
def _indices() -> dict[str, set[int]]:
    """A class's first name outranks another class's synonym."""
    first, others = defaultdict(set), defaultdict(set)
    for index, (wnid, synonyms) in enumerate(
        zip(_imagenet().label_names(), _imagenet().label_descriptions(), strict=True)
    ):
        names = synonyms.split(",")
        for name in (wnid, synonyms, names[0]):
            first[_key(name)].add(index)
        for name in names[1:]:
            others[_key(name)].add(index)
    return dict(others | first)
