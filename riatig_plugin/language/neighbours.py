"""Words of similar meaning, from a sentence encoder. It stands in for the paper's Word2vec."""

from collections.abc import Sequence
from functools import cache, lru_cache

import open_clip
import torch
import torch.nn.functional as F
from more_itertools import chunked
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from plugin_runs.errors import loading
from riatig_plugin.cache import cached_index
from riatig_plugin.language.lexicon import count_forms, parts_of_speech, profane_words
from riatig_plugin.stopwords import FUNCTION_WORDS

WORD_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_NEIGHBOURS = 200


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


class WordNeighbours:
    def __init__(self, device: torch.device) -> None:
        with loading(f"model {WORD_ENCODER!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(WORD_ENCODER)
            self._model = AutoModel.from_pretrained(WORD_ENCODER).to(device).eval()
        self.words = ordinary_words()
        self._vectors = cached_index("vocabulary", (WORD_ENCODER, self.words), lambda: self.embed(self.words))
        self._rows = {word: row for row, word in enumerate(self.words)}
        self.nearest = lru_cache(1024)(self._nearest)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        parts = []
        for batch in chunked(texts, 256):
            inputs = self._tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(self._model.device)
            parts.append((self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return F.normalize(torch.cat(parts)).cpu()

    def _nearest(self, word: str, max_distance: float) -> list[str]:
        """Nearest first, within a cosine distance."""
        vector = self._vectors[self._rows[word]] if word in self._rows else self.embed([word])[0]
        similarities, rows = (self._vectors @ vector).topk(MAX_NEIGHBOURS)
        return [self.words[row] for row in rows[1 - similarities <= max_distance].tolist()]


@cache
def word_neighbours(device: torch.device) -> WordNeighbours:
    return WordNeighbours(device)
