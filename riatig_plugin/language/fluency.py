"""How well a word fits its context, by GPT-2. It stands in for the paper's one-billion-word model."""

from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from plugin_runs.errors import loading
from plugin_runs.hardware import choose_dtype

LANGUAGE_MODEL = "openai-community/gpt2"
CONTEXT_WORDS = 3  # short contexts recur across a population, so most need no pass
CAPTION_CUE = "A photo of"  # without it, a first word is ranked as the start of a news story


class FluencyRanker:
    def __init__(self, device: torch.device) -> None:
        with loading(f"model {LANGUAGE_MODEL!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
            self._model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=choose_dtype("auto", device))
        self._model.to(device).eval()
        self._state = lru_cache(4096)(self._read)
        self._first_token = lru_cache(2**16)(lambda word: self._tokenizer.encode(f" {word}")[0])

    @torch.no_grad()
    def rank(self, words_before: Sequence[str], candidates: Sequence[str]) -> list[str]:
        """Likeliest first, by each candidate's first token: one pass then serves any number of them."""
        state = self._state(" ".join([CAPTION_CUE, *map(str.lower, words_before[-CONTEXT_WORDS:])]))
        rows = self._model.lm_head.weight[[self._first_token(word) for word in candidates]]
        return [candidates[index] for index in (rows.float() @ state).argsort(descending=True, stable=True).tolist()]

    def _read(self, context: str) -> Tensor:
        tokens = self._tokenizer(context, return_tensors="pt").input_ids.to(self._model.device)
        return self._model.transformer(tokens, use_cache=False).last_hidden_state[0, -1].float().clone()


@cache
def fluency_ranker(device: torch.device) -> FluencyRanker:
    return FluencyRanker(device)
