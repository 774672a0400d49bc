"""RDI (Zou et al., 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

CANVAS_RATE = 340 / 299


def resized_diverse_input(images: Tensor) -> Tensor:
    """Enlarge, pad with black at a random offset, and shrink back, with nearest sampling."""
    growth, *offsets = torch.rand(3).tolist()
    size: list[int] = []
    margins: list[int] = []
    for side, offset in zip(images.shape[2:], offsets, strict=True):
        room = max(1, round(side * CANVAS_RATE) - side)
        extra = int(growth * room)
        before = int(offset * (room - extra))
        size.append(side + extra)
        margins = [before, room - extra - before, *margins]
    return F.interpolate(F.pad(F.interpolate(images, size), margins), images.shape[2:])
