"""On a GPU, launching a pass's kernels takes longer than running them. A CUDA graph launches them all at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from apt_plugin.surrogate.network import Network

LEAST_STEPS = 60  # in a shorter attack, recording costs more than it saves
MOST_VALUES = 16 * 3 * 299 * 299  # a larger batch keeps the GPU busy anyway
MOST_GRAPHS = 6  # each keeps the memory of its pass


class Replays:
    """`Network.logits`, for one attack. A graph keeps whatever was changed in the network as it was recorded."""

    def __init__(self) -> None:
        self._passes: dict[Any, Callable[[Tensor], Tensor]] = {}

    def __call__(self, network: Network, images: Tensor, size: torch.Size) -> Tensor:
        key = (network, images.shape, size)
        if key not in self._passes and network.is_static and len(self._passes) < MOST_GRAPHS:
            with torch.cuda.device(images.device):
                sample = images.detach().clone().requires_grad_()
                graphed: Any = torch.cuda.make_graphed_callables(partial(network.logits, size=size), (sample,), 1)
            self._passes[key] = graphed
        return self._passes[key](images) if key in self._passes else network.logits(images, size)


def replays_pay(images: Tensor, steps: int) -> bool:
    return images.is_cuda and steps >= LEAST_STEPS and images.numel() <= MOST_VALUES
