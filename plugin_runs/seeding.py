"""Seeding that leaves the caller's random state alone."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def private_random_state(device: torch.device, seed: int | None) -> Iterator[None]:
    """Seed the global generators, which torchattacks' and users' transforms draw from, then restore them.

    With no seed they run on, as they do in any other attack.
    """
    if seed is None:
        yield
        return
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.get_device_module(gpu).set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        yield


@contextmanager
def private_python_random(seed: int | None = None) -> Iterator[None]:
    """The same for the global generators of Python and NumPy. With no seed, they are only restored."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def all_random_state_private(seed: int = 0) -> Iterator[None]:
    """For loading and running other people's code, which may draw from any global generator, or seed it."""
    gpu = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None
    with private_random_state(gpu or torch.device("cpu"), seed), private_python_random(seed):
        yield
