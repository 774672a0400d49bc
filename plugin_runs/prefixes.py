"""Packs token sequences so that a causal model reads each shared prefix once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

MAX_NODES = 256  # attention costs the square of this
SIZE_STEP = 16  # oneDNN compiles, and keeps, a kernel for each size


@dataclass(frozen=True)
class PrefixTree:
    """One row of tokens, in which each sees only its ancestors. `paths` holds each sequence's places in the row."""

    tokens: Tensor
    positions: Tensor
    mask: Tensor
    paths: list[list[int]]


def prefix_trees(sequences: Sequence[Sequence[int]], like: Tensor) -> Iterator[PrefixTree]:
    """The sequences in their order. The mask is added to attention scores, and has the type and device of `like`."""
    nodes: dict[tuple[int, int], int] = {}
    paths: list[list[int]] = []
    for sequence in sequences:
        if paths and len(nodes) + len(sequence) > MAX_NODES:
            yield _pack(nodes, paths, like)
            nodes, paths = {}, []
        place = -1
        paths.append([place := nodes.setdefault((place, token), len(nodes)) for token in sequence])
    if paths:
        yield _pack(nodes, paths, like)


def _pack(nodes: dict[tuple[int, int], int], paths: list[list[int]], like: Tensor) -> PrefixTree:
    padding = [0] * (-len(nodes) % SIZE_STEP)
    sees = np.eye(len(nodes) + len(padding), dtype=bool)
    for (parent, _), place in nodes.items():
        if parent >= 0:
            sees[place] |= sees[parent]
    visible = torch.from_numpy(sees).to(like.device)
    tokens = torch.tensor([[token for _, token in nodes] + padding], device=like.device)
    return PrefixTree(tokens, visible.sum(1)[None] - 1, torch.where(visible, 0, -torch.inf).to(like.dtype), paths)
