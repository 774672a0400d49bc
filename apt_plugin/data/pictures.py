"""Between picture files and batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from plugin_runs.images import read_image

USUAL_SIDE = 224


@dataclass(frozen=True)
class Frame:
    """The centre of a picture, at this height and width. With no `size`, all of it, at most 224 px across."""

    size: tuple[int, int] | None = None

    def read(self, path: Path) -> Image.Image:
        picture = read_image(path)
        if self.size:
            return ImageOps.fit(picture, self.size[::-1], Image.Resampling.BICUBIC)
        side = min(USUAL_SIDE, *picture.size)
        return ImageOps.cover(picture, (side, side), Image.Resampling.BICUBIC)


def read_square(path: Path, size: int) -> Image.Image:
    """The central square, `size` pixels wide. A picture of that size is unchanged."""
    return Frame((size, size)).read(path)


def to_batch(images: Sequence[Image.Image], device: torch.device) -> Tensor:
    return torch.stack([pil_to_tensor(image) for image in images]).to(device) / 255


def to_pictures(batch: Tensor) -> list[Image.Image]:
    return [to_pil_image(image) for image in (batch * 255).round().to("cpu", torch.uint8)]
