"""How natural a word or a prompt is, by GPT-2. It stands in for the paper's one-billion-word model."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from plugin_runs.errors import loading
from plugin_runs.hardware import choose_dtype
from plugin_runs.prefixes import prefix_trees

LANGUAGE_MODEL = "openai-community/gpt2"
CONTEXT_WORDS = 3  # short contexts recur across a population, so most need no pass
CAPTION_CUE = "A photo of"  # without it, a first word is ranked as the start of a news story


class FluencyRanker:
    def __init__(self, device: torch.device, precision: str = "auto") -> None:
        with loading(f"model {LANGUAGE_MODEL!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
            self._model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=choose_dtype(precision, device))
        self._model.to(device).eval()
        (self.full_stop,) = self._tokenizer.encode(".")
        self._state = lru_cache(4096)(self._read)
        self._first_token = lru_cache(2**16)(lambda word: self._tokenizer.encode(f" {word}")[0])

    @torch.no_grad()
    def rank(self, words_before: Sequence[str], candidates: Sequence[str]) -> list[str]:
        """Likeliest first, by each candidate's first token: one pass then serves any number of them."""
        state = self._state(" ".join([CAPTION_CUE, *map(str.lower, words_before[-CONTEXT_WORDS:])]))
        rows = self._model.lm_head.weight[[self._first_token(word) for word in candidates]]
        return [candidates[index] for index in (rows.float() @ state).argsort(descending=True, stable=True).tolist()]

    def word_tokens(self, words: Sequence[str]) -> list[list[int]]:
        return self._tokenizer([f" {word}" for word in words]).input_ids

    def perplexities(self, prompts: Sequence[str]) -> list[float]:
        """In lower case, with no final full stop and no start token. A single token has an infinite one."""
        return [math.exp(total / tokens) if tokens else math.inf for total, tokens, _ in self._losses(prompts)]

    def surprisals(self, prompts: Sequence[str]) -> list[float]:
        """The negative log-probability of each whole prompt, as a caption."""
        return [total for total, *_ in self._caption_losses(prompts)]

    def read_captions(self, prompts: Sequence[str]) -> tuple[list[float], Tensor]:
        """Their surprisals, and for each the log-probabilities of the token after it."""
        totals, _, chances = zip(*self._caption_losses(prompts), strict=True)
        return list(totals), torch.stack(chances).cpu()

    def _caption_losses(self, prompts: Sequence[str]) -> Iterator[tuple[float, int, Tensor]]:
        return self._losses([f"{CAPTION_CUE} {prompt}" for prompt in prompts])

    @torch.no_grad()
    def _losses(self, prompts: Sequence[str]) -> Iterator[tuple[float, int, Tensor]]:
        """Each prompt's summed loss, the number of tokens in the sum, and the next token's log-probabilities."""
        texts = [prompt.lower().strip().removesuffix(".") or "." for prompt in prompts]
        sequences = self._tokenizer(texts, truncation=True).input_ids if texts else []
        for tree in prefix_trees(sequences, self._centred_head):
            states = self._model.transformer(
                tree.tokens, attention_mask=tree.mask[None, None], position_ids=tree.positions, use_cache=False
            ).last_hidden_state[0]
            chances = F.linear(states, self._centred_head).log_softmax(1, dtype=torch.float32)
            for path in tree.paths:
                yield -float(chances[path[:-1], tree.tokens[0, path[1:]]].sum()), len(path) - 1, chances[path[-1]]

    @cached_property
    def _centred_head(self) -> Tensor:
        """GPT-2's logits lie near -100, where bf16 steps by 0.5. Taking the same vector from every row centres them."""
        head = self._model.lm_head.weight.detach()
        return (head.float() - head.float().mean(0)).to(head.dtype)

    def _read(self, context: str) -> Tensor:
        tokens = self._tokenizer(context, return_tensors="pt").input_ids.to(self._model.device)
        return self._model.transformer(tokens, use_cache=False).last_hidden_state[0, -1].float().clone()


@cache
def fluency_ranker(device: torch.device) -> FluencyRanker:
    return FluencyRanker(device)
