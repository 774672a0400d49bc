"""Classes by index, WordNet id or name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from unicodedata import normalize

from more_itertools import map_reduce

from plugin_runs.errors import InputError, require
from plugin_runs.tables import read_text

IMAGENET_CLASSES = 1000
HARMLESS_TARGETS = (*range(398), *range(924, 966))  # ImageNet's animals and foods


def usual_targets(classes: int) -> Sequence[int]:
    return HARMLESS_TARGETS if classes == IMAGENET_CLASSES else range(classes)


def imagenet_names() -> list[str]:
    return [synonyms.partition(",")[0] for synonyms in _imagenet().values()]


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


def index_of_name(name: str, names: Sequence[str], classes: int) -> int:
    """Among `names`, or else ImageNet's. Letter case and separators count only where they tell two names apart."""
    if not names:
        return class_index(int(name) if name.isdecimal() else name, classes)
    exact, alike = _places(tuple(names))
    matches = exact.get(name) or alike.get(_key(name))
    if not matches:
        raise InputError(f"{name!r} is none of the {len(names)} classes, which begin with {list(names[:3])}")
    require(len(matches) == 1, f"{name!r} may be any of {[names[place] for place in matches]}")
    return matches[0]


def read_class_names(given: str | Path | Sequence[str]) -> list[str]:
    """A list, or a file with one name per line, in the model's order."""
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        require(path.is_file(), f"no such file: {given}")
        given = list(filter(None, map(str.strip, read_text(path).split("\n"))))
    require(len(given) > 1, f"the classes must be two or more, with one name on each line, not {list(given)}")
    return list(given)


@lru_cache(maxsize=4)
def _places(names: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    places = range(len(names))
    return map_reduce(places, names.__getitem__), map_reduce(places, lambda place: _key(names[place]))


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", normalize("NFC", name)).strip().casefold()


@cache
def _imagenet() -> dict[str, str]:
    """Each class's WordNet id and its names, from timm's own lists. Importing timm would load PyTorch."""
    folder = Path(str(distribution("timm").locate_file("timm/data/_info")))
    lines = (folder / "imagenet_synset_to_lemma.txt").read_text(encoding="utf-8").splitlines()
    names = dict(line.split("\t") for line in lines)
    return {wnid: names[wnid] for wnid in (folder / "imagenet_synsets.txt").read_text(encoding="utf-8").split()}


@cache
def _indices() -> dict[str, set[int]]:
    """A class's first name outranks another class's synonym."""
    first, others = defaultdict(set), defaultdict(set)
    for index, (wnid, synonyms) in enumerate(_imagenet().items()):
        names = synonyms.split(",")
        for name in (wnid, synonyms, names[0]):
            first[_key(name)].add(index)
        for name in names[1:]:
            others[_key(name)].add(index)
    return dict(others | first)
