"""The Adversarial Perturbation Transform (equations 3-5 of the paper)."""

import math

import torch
from torch import Tensor


def restore_patches(adversarial: Tensor, clean: Tensor, size: int, share: float) -> Tensor:
    """Put `share` of each image's square patches back to the clean pixels. Edge patches may be partial."""
    batch, _, height, width = clean.shape
    rows, columns = math.ceil(height / size), math.ceil(width / size)
    count = round(share * rows * columns)
    if not count:
        return adversarial
    ranks = torch.rand(batch, rows * columns, device=clean.device).argsort(1)
    restored = (ranks < count).view(batch, 1, rows, columns)
    down, across = (torch.arange(side, device=clean.device) // size for side in (height, width))
    restored = restored[..., across][:, :, down]
    return torch.lerp(adversarial, clean, restored.to(clean.dtype))  # several times faster than `where`
