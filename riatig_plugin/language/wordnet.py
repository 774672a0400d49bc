"""Neighbours from WordNet's database files, whose format is in wndb(5)."""

from collections import defaultdict
from pathlib import Path

import lemminflect
import nltk

from plugin_runs.errors import InputError, loading
from riatig_plugin.language.lexicon import lemmas

FILES = {"n": "data.noun", "v": "data.verb", "a": "data.adj", "r": "data.adv"}
LINKS = ("@", "~", "&")  # broader, narrower, and similar adjectives
LINK_DISTANCE = 0.5  # synonyms are at 0

SynsetKey = tuple[str, str]


class WordNet:
    def __init__(self, folder: Path | None, ordinary_words: frozenset[str]) -> None:
        """With no folder, NLTK's copy."""
        self._ordinary = ordinary_words
        self._members: dict[SynsetKey, list[str]] = {}
        self._links: dict[SynsetKey, list[SynsetKey]] = {}
        self._senses: dict[str, list[SynsetKey]] = defaultdict(list)
        for part, name in FILES.items():
            with loading(f"WordNet's {name}"):
                for line in _read(folder, name).decode().splitlines():
                    if line[:1].isdigit():  # the licence's lines start with a space
                        self._add(part, line.partition("|")[0].split())

    def nearest(self, word: str, max_distance: float) -> list[str]:
        synsets = [key for lemma in sorted(lemmas(word)) for key in self._senses.get(lemma, ())]
        if max_distance >= LINK_DISTANCE:
            synsets += [link for key in synsets for link in self._links[key]]
        related = dict.fromkeys(lemma for key in synsets for lemma in self._members.get(key, ()))
        forms = (
            form
            for lemma in related
            for spellings in ([lemma], *lemminflect.getAllInflections(lemma).values())
            for form in spellings
        )
        return [form for form in dict.fromkeys(forms) if form in self._ordinary]

    def knows(self, word: str) -> bool:
        return any(lemma in self._senses for lemma in lemmas(word))

    def _add(self, part: str, fields: list[str]) -> None:
        key, end = (part, fields[0]), 4 + 2 * int(fields[3], 16)
        self._members[key] = [word.partition("(")[0].lower() for word in fields[4:end:2]]
        pointers = [fields[start : start + 3] for start in range(end + 1, end + 1 + 4 * int(fields[end]), 4)]
        self._links[key] = [(kind.replace("s", "a"), offset) for symbol, offset, kind in pointers if symbol in LINKS]
        for word in self._members[key]:
            self._senses[word].append(key)


def _read(folder: Path | None, name: str) -> bytes:
    if folder:
        return (folder / name).read_bytes()
    try:
        return nltk.data.load(f"corpora/wordnet/{name}", format="raw", cache=False)
    except LookupError:
        raise InputError("NLTK has no WordNet; run `python -m nltk.downloader wordnet`, or give wordnet:DIR") from None
