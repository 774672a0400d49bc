"""What lemminflect's dictionary says about a word."""

import re
from functools import cache, lru_cache
from importlib.resources import files

import lemminflect

from riatig_plugin.language.stopwords import FUNCTION_WORDS

WORD_CACHE = 2**16


def content_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", text.casefold()) if word not in FUNCTION_WORDS]


@lru_cache(WORD_CACHE)
def lemmas(word: str) -> frozenset[str]:
    """Two words are forms of each other if these overlap. A word outside the dictionary may be a plural."""
    known = {lemma for forms in lemminflect.getAllLemmas(word).values() for lemma in forms}
    return frozenset({word, *(known or (word.removesuffix("s"), word.removesuffix("es")))} - {""})


def text_lemmas(text: str) -> frozenset[str]:
    return frozenset().union(*map(lemmas, content_words(text)))


def count_forms(text: str, wanted_lemmas: frozenset[str]) -> int:
    """How many words of the text are a form of one of these lemmas."""
    return sum(not lemmas(word).isdisjoint(wanted_lemmas) for word in content_words(text))


@lru_cache(WORD_CACHE)
def parts_of_speech(word: str) -> frozenset[str]:
    """The Penn Treebank tags that the word can have; none if it is not in the dictionary."""
    return frozenset(
        tag
        for part, forms in lemminflect.getAllLemmas(word).items()
        for lemma in forms
        for tag, spellings in lemminflect.getAllInflections(lemma, part).items()
        if word in spellings
    )


def is_dictionary_word(word: str) -> bool:
    return word in FUNCTION_WORDS or bool(lemminflect.getAllLemmas(word))


def misspelt_words(text: str) -> list[str]:
    words = re.findall(r"[\w@]+", text.casefold())
    return [word for word in words if not (word.isdigit() or is_dictionary_word(word))]


def can_replace(old: str, new: str) -> bool:
    """Whether the words share a part of speech. Anything can replace a word whose part is unknown."""
    old_parts = parts_of_speech(old.casefold())
    return not old_parts or not old_parts.isdisjoint(parts_of_speech(new.casefold()))


@cache
def profane_words() -> frozenset[str]:
    listing = files("better_profanity") / "profanity_wordlist.txt"
    return frozenset(listing.read_text(encoding="utf-8").casefold().splitlines())
