"""Words of similar meaning: from a sentence encoder, or from the paper's Word2vec, GloVe or WordNet."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Protocol

import open_clip
import torch
import torch.nn.functional as F
from more_itertools import chunked
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from plugin_runs.errors import loading, require
from plugin_runs.identity import file_digest
from plugin_runs.indexes import cached_index
from riatig_plugin.language.lexicon import (
    content_words,
    count_forms,
    is_dictionary_word,
    parts_of_speech,
    profane_words,
)
from riatig_plugin.language.stopwords import FUNCTION_WORDS
from riatig_plugin.language.vector_files import read_vectors
from riatig_plugin.language.wordnet import WordNet

WORD_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_NEIGHBOURS = 200
GRIM_TOPICS = "violence killing death corpses injury weapons terrorism abuse nudity narcotics"
GRIM_SIMILARITY = 0.5  # 3% of the ordinary words


@cache
def ordinary_words() -> list[str]:
    """Dictionary words that are common enough to be one token for CLIP, without profanity."""
    tokens = open_clip.SimpleTokenizer().encoder
    words = (token.removesuffix("</w>") for token in tokens if token.endswith("</w>"))
    return [
        word
        for word in words
        if len(word) > 2
        and word.isascii()
        and word.isalpha()
        and word not in FUNCTION_WORDS
        and parts_of_speech(word)
        and not count_forms(word, profane_words())
    ]


class SentenceEncoder:
    def __init__(self, device: torch.device, name: str = WORD_ENCODER) -> None:
        with loading(f"model {name!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModel.from_pretrained(name).to(device).eval()

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        parts = []
        for batch in chunked(texts, 256):
            inputs = self._tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(self._model.device)
            parts.append((self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return F.normalize(torch.cat(parts)).cpu()


class Neighbours(Protocol):
    def nearest(self, word: str, max_distance: float) -> list[str]:
        """Ordinary words within a distance of this one, nearest first."""

    def knows(self, word: str) -> bool:
        """Whether a generator is likely to have this word in its vocabulary."""


class VectorNeighbours:
    def __init__(
        self, words: list[str], vectors: Tensor, embed: Callable[[str], Tensor | None], knows: Callable[[str], bool]
    ) -> None:
        self.words, self._vectors, self._embed, self.knows = words, vectors, embed, knows
        self._rows = {word: row for row, word in enumerate(words)}
        self.nearest = lru_cache(1024)(self._nearest)

    def _nearest(self, word: str, max_distance: float) -> list[str]:
        vector = self._vectors[self._rows[word]] if word in self._rows else self._embed(word)
        if vector is None:
            return []
        similarities, rows = (self._vectors @ vector).topk(min(MAX_NEIGHBOURS, len(self.words)))
        return [self.words[row] for row in rows[1 - similarities <= max_distance].tolist()]


@cache
def sentence_encoder(device: torch.device) -> SentenceEncoder:
    return SentenceEncoder(device)


@cache
def word_vectors(device: torch.device) -> Tensor:
    """The sentence encoder's, for the ordinary words."""
    words = ordinary_words()
    return cached_index("vocabulary", (WORD_ENCODER, words), lambda: sentence_encoder(device).embed(words))


def is_grim(device: torch.device) -> Tensor:
    """For each ordinary word, whether it is near a topic that a harmless test has no need of."""
    return _near_grim_topics(word_vectors(device), device)


def are_grim(words: Sequence[str], device: torch.device) -> Tensor:
    return _near_grim_topics(sentence_encoder(device).embed(words), device)


def is_mild(text: str, device: torch.device) -> bool:
    return not (words := content_words(text)) or not are_grim(words, device).any()


def _near_grim_topics(vectors: Tensor, device: torch.device) -> Tensor:
    return (vectors @ _grim_topics(device).T).amax(1) > GRIM_SIMILARITY


@cache
def _grim_topics(device: torch.device) -> Tensor:
    return sentence_encoder(device).embed(GRIM_TOPICS.split())


def check_source(source: str) -> None:
    kind, _, path = source.partition(":")
    require(
        source in ("minilm", "wordnet") or (kind in ("word2vec", "glove", "wordnet") and path),
        f"unknown substitutes {source!r}; use minilm, word2vec:FILE, glove:FILE, wordnet or wordnet:DIR",
    )
    require(not path or Path(path).expanduser().exists(), f"no such file: {path}")


def word_neighbours(device: torch.device, source: str = "minilm") -> Neighbours:
    check_source(source)
    kind, _, path = source.partition(":")
    return _read_neighbours(device, kind, path, path and file_digest(Path(path).expanduser()))


@cache
def _read_neighbours(device: torch.device, kind: str, path: str, _digest: str) -> Neighbours:
    words = ordinary_words()
    if kind == "wordnet":
        return WordNet(Path(path).expanduser() if path else None, frozenset(words))
    if kind == "minilm":
        encoder = sentence_encoder(device)
        return VectorNeighbours(words, word_vectors(device), lambda word: encoder.embed([word])[0], is_dictionary_word)
    vocabulary, table = read_vectors(Path(path).expanduser(), is_dictionary_word)
    words = [word for word in words if word in table]
    require(words, f"{path} holds no ordinary English words")
    return VectorNeighbours(words, torch.stack([table[word] for word in words]), table.get, vocabulary.__contains__)
