"""Neighbours from WordNet."""

import io
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import lemminflect
import nltk
from nltk.corpus.reader import WordNetCorpusReader

from plugin_runs.errors import InputError, loading
from riatig_plugin.language.lexicon import lemmas

LINK_DISTANCE = 0.5  # of broader, narrower and similar words. Synonyms are at 0
LEXICOGRAPHER_FILES = 45
DEFINED_SENSES = 2


class WordNet:
    def __init__(self, folder: Path | None, ordinary_words: frozenset[str]) -> None:
        """With no folder, NLTK's copy."""
        self._ordinary, self._reader = ordinary_words, open_wordnet(folder)

    def nearest(self, word: str, max_distance: float) -> list[str]:
        synsets = self._senses(word)
        if max_distance >= LINK_DISTANCE:
            synsets += [link for s in synsets for link in sorted([*s.hypernyms(), *s.hyponyms(), *s.similar_tos()])]
        related = dict.fromkeys(name.lower() for synset in synsets for name in synset.lemma_names())
        forms = (
            form
            for lemma in related
            for spellings in ([lemma], *lemminflect.getAllInflections(lemma).values())
            for form in spellings
        )
        return [form for form in dict.fromkeys(forms) if form in self._ordinary]

    def knows(self, word: str) -> bool:
        return bool(self._senses(word))

    def _senses(self, word: str) -> list[Any]:
        return [sense.synset() for lemma in sorted(lemmas(word)) for sense in self._reader.lemmas(lemma)]


def definitions(name: str) -> list[str]:
    """Of a noun's first senses, if NLTK has WordNet."""
    senses = reader.synsets(name.replace(" ", "_"), "n") if (reader := installed_wordnet()) else []
    return [sense.definition().partition(";")[0] for sense in senses[:DEFINED_SENSES]]


@cache
def installed_wordnet() -> WordNetCorpusReader | None:
    try:
        return open_wordnet(None)
    except InputError:
        return None


def open_wordnet(folder: Path | None) -> WordNetCorpusReader:
    try:
        root = _Folder(folder) if folder else nltk.data.find("corpora/wordnet/")
    except LookupError:
        raise InputError("NLTK has no WordNet; run `python -m nltk.downloader wordnet`, or give wordnet:DIR") from None
    with loading(f"WordNet from {folder or 'NLTK'}"), warnings.catch_warnings(action="ignore"):
        return _EnglishReader(root, None)


class _EnglishReader(WordNetCorpusReader):
    def map_wn(self, version: str = "wordnet") -> None:
        """Only other languages need this map, and it would need NLTK's own copy."""

    def open(self, file: str) -> Any:
        if not isinstance(self._root, _Folder):
            return super().open(file)
        if file == "lexnames":  # Debian's package lacks it, and we use no category's name
            return io.StringIO("".join(f"{number} {number} 0\n" for number in range(LEXICOGRAPHER_FILES)))
        return self._root.join(file).open("utf8")


class _Folder(nltk.data.PathPointer):
    """NLTK's own pointers reach only the folders on its global path."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def open(self, encoding: str | None = None) -> Any:
        return nltk.data.SeekableUnicodeStreamReader(io.BytesIO(self._path.read_bytes()), encoding)

    def file_size(self) -> int:
        return self._path.stat().st_size

    def join(self, fileid: str) -> _Folder:
        return _Folder(self._path / fileid)
