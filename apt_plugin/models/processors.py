"""A transformers image processor, redone in differentiable operations, and checked against the processor itself."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import center_crop, to_tensor

from plugin_runs.errors import require

TOLERANCE = 0.5 / 255  # of the mean error in a pixel. The processor rounds to 8 bits
LEVIT_MARGIN = 256 / 224


class Reframe(nn.Module):
    """Resize, so that either the shorter side or both are `side` long, and cut out the centre."""

    def __init__(self, side: int, keeps_shape: bool, mode: str, crop: tuple[int, int]) -> None:
        super().__init__()
        self.side, self.keeps_shape, self.mode, self.crop = side, keeps_shape, mode, crop

    def forward(self, images: Tensor) -> Tensor:
        sides = images.shape[2:] if self.keeps_shape else self.crop
        size = [int(self.side * side / min(sides)) for side in sides]
        images = F.interpolate(images, size, mode=self.mode, antialias=self.mode != "nearest-exact")
        top, left = ((side - kept) // 2 for side, kept in zip(size, self.crop, strict=True))
        if min(top, left) < 0:
            return center_crop(images, list(self.crop))
        return images[:, :, top : top + self.crop[0], left : left + self.crop[1]]


class Recolour(nn.Module):
    """Scales and shifts each channel, and may reorder them."""

    def __init__(self, black: Tensor, primaries: Tensor) -> None:
        super().__init__()
        self.order = nn.Buffer((primaries - black).abs().argmax(0))
        self.scale = nn.Buffer((primaries - black).sum(0).view(-1, 1, 1))
        self.shift = nn.Buffer(black.view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return images.index_select(1, self.order) * self.scale + self.shift


def differentiable_twin(name: str, processor: Any) -> nn.Module:
    """Processors name and combine their settings in many ways, so we take the reading that gives their own result."""

    def process(picture: Image.Image) -> Tensor:
        return processor(picture, return_tensors="pt")["pixel_values"].float()

    black, *primaries = (_centre(process, colour) for colour in ("black", "red", "lime", "blue"))
    recolour = Recolour(black, torch.stack(primaries))
    noise = np.random.default_rng(0).integers(32, 224, (30, 36, 3), np.uint8)
    picture = Image.fromarray(noise).resize((360, 300), Image.Resampling.BICUBIC)
    expected = process(picture)

    crop, named = (expected.shape[2], expected.shape[3]), getattr(processor, "size", None) or {}
    sides = {min(crop), *(named.values() if isinstance(named, dict) else [named])}
    sides |= {
        int(side * factor) for side in sides for factor in (LEVIT_MARGIN, 1 / (getattr(processor, "crop_pct", 1) or 1))
    }
    readings = product(sorted(sides), (False, True), ("bilinear", "bicubic", "nearest-exact"))
    twins = [nn.Sequential(Reframe(side, keeps, mode, crop), recolour) for side, keeps, mode in readings]
    if crop == (picture.height, picture.width):
        twins = [nn.Sequential(recolour)]
    errors = [float(((twin(to_tensor(picture)[None]) - expected) / recolour.scale).abs().mean()) for twin in twins]
    require(
        min(errors) <= TOLERANCE,
        f"cannot reproduce the image processor of {name!r}; give the model with its preprocessing as python:FILE:NAME",
    )
    return twins[errors.index(min(errors))]


def _centre(process: Callable[[Image.Image], Tensor], colour: str) -> Tensor:
    (values,) = process(Image.new("RGB", (64, 64), colour))
    return values[:, values.shape[1] // 2, values.shape[2] // 2]
