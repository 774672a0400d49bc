"""What a picture might show in place of its caption's subject."""

from dataclasses import dataclass
from functools import cache

from more_itertools import take

from riatig_plugin.language.lexicon import content_words
from riatig_plugin.language.neighbours import ordinary_words
from riatig_plugin.language.subjects import Subject, Thing, with_article
from riatig_plugin.language.taxonomy import Concept, above, below, concepts, with_kinds

RELATIVES = 24  # of each thing. Each costs a pass through the text encoder


@dataclass(frozen=True)
class Rivals:
    """The numbers are places in `common_things`."""

    kinds: list[int]  # of the subject, which show it too
    others: list[int]  # in the same category, such as the other animals
    near_misses: list[str]  # the subject's text, with a close relative in one thing's place; and the bare names
    parts: list[str]  # each thing alone


@cache
def common_things() -> list[str]:
    """The things that have an everyday name of one word."""
    return sorted({concept.name for concept in concepts()} & set(ordinary_words()))


def find_rivals(subject: Subject) -> Rivals:
    """The subject's synonyms and kinds are never its rivals."""
    senses = [sense for thing in subject.things for sense in thing.senses]
    family = {name for concept in with_kinds(senses) for name in concept.names}
    categories = {sense.category for sense in senses}
    others = {concept.name for concept in concepts() if concept.category in categories} - family
    is_bare = [content_words(thing.name) for thing in subject.things] == [content_words(subject.text)]
    near_misses = [
        subject.with_other(thing, name)
        for thing in subject.things
        for name in take(RELATIVES, (name for name in _relatives(thing) if name not in family))
    ]
    return Rivals(
        [row for row, name in enumerate(common_things()) if is_bare and name in family],
        [row for row, name in enumerate(common_things()) if name in others],
        near_misses + [with_article(thing.name) for thing in subject.things],
        [with_article(thing.phrase) for thing in subject.things],
    )


def _relatives(thing: Thing) -> list[str]:
    """Parents, siblings, then aunts and cousins; in each group, those with the most kinds first."""
    parents = above(thing.senses)
    aunts = below(above(parents))
    groups: list[list[Concept]] = [parents, below(parents), aunts + below(aunts)]
    ranked = (found for group in groups for found in sorted(group, key=lambda concept: -len(concept.children)))
    return list(dict.fromkeys(concept.name for concept in ranked))
