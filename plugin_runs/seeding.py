"""Seeding that leaves the caller's random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def private_random_state(device: torch.device, seed: int | None) -> Iterator[None]:
    """Seed the global generators, which torchattacks' and users' transforms draw from, then restore them.

    With no seed they run on, as they do in any other attack.
    """
    if seed is None:
        yield
        return
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
