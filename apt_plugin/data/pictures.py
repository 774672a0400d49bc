"""Between picture files and batches."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from plugin_runs.images import read_image


def read_square(path: Path, size: int) -> Image.Image:
    """The central square, `size` pixels wide. A picture of that size is unchanged."""
    return ImageOps.fit(read_image(path), (size, size), Image.Resampling.BICUBIC)


def to_batch(images: Sequence[Image.Image], device: torch.device) -> Tensor:
    return torch.stack([pil_to_tensor(image) for image in images]).to(device) / 255


def to_pictures(batch: Tensor) -> list[Image.Image]:
    return [to_pil_image(image) for image in (batch * 255).round().to("cpu", torch.uint8)]
