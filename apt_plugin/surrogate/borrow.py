"""Use a model, then hand it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Restore each module's mode, each weight's `requires_grad` and BatchNorm's statistics on exit."""
    modes = [(module, module.training) for module in model.modules()]
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    statistics = [
        (buffer, buffer.clone())
        for module in model.modules()
        if getattr(module, "track_running_stats", False)
        for buffer in module.buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
        for weight in trainable:
            if not weight.requires_grad:
                weight.requires_grad_(True)
        for buffer, saved in statistics:
            # An unneeded write would invalidate a backward pass that the caller has pending.
            if not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
