"""Which things are kinds of which: the part of WordNet that people photograph."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from riatig_plugin.language.lexicon import is_dictionary_word, lemmas

LISTING = Path(__file__).with_name("taxonomy.tsv")
SHORTEST_PART = 3  # of a compound such as "smartphone"


@dataclass(eq=False, repr=False)
class Concept:
    category: str
    names: list[str]
    parents: list[Concept] = field(default_factory=list)
    children: list[Concept] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0]


@cache
def concepts() -> list[Concept]:
    rows = [line.split("\t") for line in LISTING.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    found = [Concept(category, names.split(",")) for category, _, names in rows]
    for concept, (_, parents, _) in zip(found, rows, strict=True):
        for row in map(int, parents.split()):
            concept.parents.append(found[row])
            found[row].children.append(concept)
    return found


def senses(name: str) -> list[Concept]:
    """Of a name in any inflection, written in one word or several."""
    *start, last = name.replace("-", " ").split() or [""]
    return [sense for lemma in sorted(lemmas(last)) for sense in _by_name().get("".join([*start, lemma]), ())]


def above(found: Iterable[Concept]) -> list[Concept]:
    return list(dict.fromkeys(parent for concept in found for parent in concept.parents))


def below(found: Iterable[Concept]) -> list[Concept]:
    return list(dict.fromkeys(child for concept in found for child in concept.children))


def with_kinds(found: list[Concept]) -> list[Concept]:
    return found and [*found, *with_kinds(below(found))]


def with_ancestors(found: list[Concept]) -> list[Concept]:
    return found and [*found, *with_ancestors(above(found))]


def is_known_word(word: str) -> bool:
    """A dictionary word, a thing's name, or two dictionary words joined."""
    cuts = range(SHORTEST_PART, len(word) - SHORTEST_PART + 1)
    is_compound = any(is_dictionary_word(word[:cut]) and is_dictionary_word(word[cut:]) for cut in cuts)
    return is_dictionary_word(word) or bool(senses(word)) or is_compound


@cache
def _by_name() -> dict[str, list[Concept]]:
    table = defaultdict(list)
    for concept in concepts():
        for name in concept.names:
            table[name.replace(" ", "").replace("-", "")].append(concept)
    return table
