"""What a caption is about: the things that a picture must show, apart from their setting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from riatig_plugin.language.grammar import VOWEL_SOUND
from riatig_plugin.language.lexicon import lemmas, parts_of_speech
from riatig_plugin.language.stopwords import FUNCTION_WORDS
from riatig_plugin.language.taxonomy import Concept, senses, with_ancestors

FRAME = re.compile(r"^((an?|the) )?(photo|photograph|picture|image|drawing|illustration|close.up) of ")
PLACING = frozenset(
    re.findall(
        r"\w+",
        "above across against along alongside amid around at atop behind below beneath beside between by down from in "
        "inside into near next on onto outside over past through toward towards under underneath within",
    )
)
# The taxonomy has no people, and knows these words only as chess pieces, insects and the like.
PEOPLE = frozenset({"man", "person", "worker", "soldier", "king", "queen"})
MOVABLE = frozenset({"animal", "conveyance"})  # the horse that a man sits on is no mere setting


@dataclass(frozen=True)
class Thing:
    phrase: str  # "red fire engine"
    name: str  # "fire engine": the part that the taxonomy has, or else all of it

    @property
    def senses(self) -> list[Concept]:
        return [] if lemmas(self.name) & PEOPLE else senses(self.name)


@dataclass(frozen=True)
class Subject:
    text: str  # the caption without its frame and its setting
    things: tuple[Thing, ...]

    def with_other(self, thing: Thing, name: str) -> str:
        """The text, with another name in a thing's place."""
        before, _, after = f" {self.text} ".partition(f" {thing.name} ")
        start, _, word = before.rpartition(" ")
        middle = with_article(name) if word in ("a", "an") else f"{word} {name}"
        return " ".join(f"{start} {middle} {after}".split())


def with_article(phrase: str) -> str:
    return phrase if _is_plural(phrase.split()[-1]) else f"{'an' if VOWEL_SOUND.match(phrase) else 'a'} {phrase}"


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['-]\w+)*", text.casefold())


def read_subject(caption: str) -> Subject:
    words = FRAME.sub("", " ".join(split_words(caption))).split()
    kept: list[str] = []
    things: list[Thing] = []
    end, is_setting = 0, False
    for start, stop in _noun_phrases(words):
        thing, link = _thing(words[start:stop]), words[end:start]
        place = next((number for number, word in enumerate(link) if word in PLACING), None)
        is_movable = any(concept.name in MOVABLE for concept in with_ancestors(thing.senses))
        if link[:1] != ["of"]:
            is_setting = bool(things) and place is not None and not is_movable
        if is_setting:
            kept += link[: place or 0]
        else:
            kept += words[end:stop]
            if things and link[:1] == ["of"]:  # a slice of pizza is one thing
                things.pop()
            things.append(thing)
        end = stop
    if things and things[0].phrase == " ".join(words):
        return Subject(with_article(things[0].phrase), tuple(things))
    return Subject(" ".join(kept + words[end:]), tuple(things))


def _noun_phrases(words: list[str]) -> Iterator[tuple[int, int]]:
    """Runs of content words, each ended by a function word or by a verb that follows a noun."""
    start = 0
    for place, word in enumerate([*words, "."]):
        run = words[start:place]
        is_describing = all("JJ" in parts_of_speech(found) for found in run)
        if word == "and" and run and is_describing and "JJ" in parts_of_speech("".join(words[place + 1 : place + 2])):
            continue  # "a yellow and green bus"
        has_noun = any(map(_can_be_noun, run))
        if word in FUNCTION_WORDS or word == "." or (has_noun and _is_verb(words, start, place)):
            if has_noun:
                yield start, place
            start = place + 1


def _can_be_noun(word: str) -> bool:
    tags = parts_of_speech(word)
    return not tags or bool(tags & {"NN", "NNS"})


def _is_verb(words: list[str], start: int, place: int) -> bool:
    pairs = (words[place - 1 : place + 1], words[place : place + 2])
    if any(len(pair) == 2 and senses(" ".join(pair)) for pair in pairs):  # "office building"
        return False
    tags, is_singular = parts_of_speech(words[place]), words[start - 1 : start] in (["a"], ["an"])
    agrees = ("VBZ" in tags and is_singular) or ("VB" in tags and _is_plural(words[place - 1]))
    return agrees or "VBG" in tags or not (_can_be_noun(words[place]) or "JJ" in tags)


def _is_plural(word: str) -> bool:
    return parts_of_speech(word) & {"NN", "NNS"} == {"NNS"}


def _thing(words: list[str]) -> Thing:
    endings = (" ".join(words[start:]) for start in range(len(words)))
    return Thing(" ".join(words), next(filter(senses, endings), " ".join(words)))
