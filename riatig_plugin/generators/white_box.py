"""Gradients of a picture's score with respect to the words that drew it."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

Span = tuple[int, int]  # a word's start and end in the prompt
# Receives the token embeddings (1, tokens, width) and each word's tokens, and returns the embeddings to use.
EmbeddingEdit = Callable[[Tensor, list[list[int]]], Tensor]


@runtime_checkable
class Differentiable(Protocol):
    def render(self, prompt: str, words: Sequence[Span], seed: int, edit: EmbeddingEdit) -> Tensor | None:
        """The picture, (1, 3, H, W) in [0, 1], with its autograd graph; None if it is refused.

        `edit` is called once for each text encoder.
        """


@torch.enable_grad()
def word_gradient_norms(
    generator: Differentiable, prompt: str, words: Sequence[Span], seed: int, score: Callable[[Tensor], Tensor]
) -> list[float] | None:
    """For each word, the norm of the score's gradient over the embeddings of all its tokens."""
    taps: list[tuple[Tensor, list[list[int]]]] = []

    def tap(embeddings: Tensor, tokens: list[list[int]]) -> Tensor:
        taps.append((embeddings.detach().requires_grad_(), tokens))
        return taps[-1][0].clone()

    picture = generator.render(prompt, words, seed, tap)
    if picture is None:
        return None
    gradients = torch.autograd.grad(score(picture), [leaf for leaf, _ in taps], materialize_grads=True)
    squares = [
        [float(gradient[0, positions].float().square().sum()) for positions in tokens]
        for gradient, (_, tokens) in zip(gradients, taps, strict=True)
    ]
    return [sum(per_encoder) ** 0.5 for per_encoder in zip(*squares, strict=True)]
