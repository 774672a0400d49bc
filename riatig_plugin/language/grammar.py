"""A small grammar of captions: noun phrases, joined by prepositions, participles and "and"."""

import re
from collections.abc import Sequence
from functools import lru_cache

from riatig_plugin.language.lexicon import WORD_CACHE, lemmas, parts_of_speech

PREPOSITIONS = ("of", "in", "on", "at", "with", "by", "for", "from", "near", "under", "over", "through", "behind")
LINKS = (*PREPOSITIONS, "and")
DETERMINERS = ("a", "an", "the")
NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "several")
PLURALS = ("people", "cattle", "police")  # the dictionary has them as singulars
VOWEL_SOUND = re.compile(r"hour|honest|honor|honour|heir|(?!uni(?![mnd])|u[bkrst][aeiou]|eu|ewe|one$)[aeiou]")

_PLURAL = {"JJ": ["described plural"], "NN": ["compound plural"], "NNS": ["end"]}
_PHRASE = {"a": ["singular"], "the": ["singular", "plural"], "number": ["plural"], **_PLURAL}
_AFTER_NOUN = {"preposition": ["phrase"], "and": ["phrase"], "VBG": ["doing"], "VBN": ["done"]}
# state: the roles that the next word may have, and the states that each leads to
RULES: dict[str, dict[str, list[str]]] = {
    "phrase": _PHRASE,
    "singular": {"JJ": ["described"], "NN": ["noun"]},
    "described": {"JJ": ["fully described"], "NN": ["noun"]},
    "fully described": {"NN": ["end"]},
    "noun": {"NN": ["end"], **_AFTER_NOUN},
    "plural": _PLURAL,
    "described plural": {"NN": ["compound plural"], "NNS": ["end"]},
    "compound plural": {"NNS": ["end"]},
    "end": _AFTER_NOUN,
    "doing": {"preposition": ["phrase"], "a": _PHRASE["a"], "the": _PHRASE["the"]},
    "done": {"preposition": ["phrase"]},
}
FINAL_STATES = frozenset({"noun", "end"})


@lru_cache(WORD_CACHE)
def roles(word: str) -> frozenset[str]:
    if word in (*LINKS, *DETERMINERS):
        return frozenset({"preposition" if word in PREPOSITIONS else "a" if word == "an" else word})
    if word in (*NUMBERS, *PLURALS):
        return frozenset({"number" if word in NUMBERS else "NNS"})
    tags = set(parts_of_speech(word))
    if "VBD" in tags and word.endswith("ed"):  # the dictionary lists a regular participle only as a past tense
        tags.add("VBN")
    elif "VB" in tags:  # "a dog run by" reads as a broken sentence
        tags.discard("VBN")
    if "NNS" in tags:  # the dictionary lists many a singular as its own plural
        tags.discard("NNS" if len(lemmas(word)) == 1 else "NN")
    return frozenset(tags)


def states_after(words: Sequence[str]) -> set[str]:
    """Empty if no caption starts with these words."""
    states = {"phrase"}
    for before, word in zip(["", *words], words, strict=False):
        if before in ("a", "an") and (before == "an") != bool(VOWEL_SOUND.match(word)):
            return set()
        states = {new for state in states for role in roles(word) for new in RULES[state].get(role, ())}
    return set() if _repeats(words) else states


def next_roles(words: Sequence[str]) -> set[str]:
    return {role for state in states_after(words) for role in RULES[state]}


def is_caption(words: Sequence[str]) -> bool:
    return not FINAL_STATES.isdisjoint(states_after(words))


def _repeats(words: Sequence[str]) -> bool:
    forms = [lemma for word in words if word not in DETERMINERS for lemma in lemmas(word)]
    return len(set(forms)) < len(forms)
