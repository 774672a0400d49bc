"""S4ST (arXiv 2410.13891): one simple augmentation, then each block of a random grid at its own scale."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
import torchvision.transforms.functional as TF
from torch import Tensor

from apt_plugin.attack.transforms.views import working_size

MAX_SCALE, SCALE_PROBABILITY = 1.9, 0.9
NARROWEST_STRIP = 30 / 224

# Each takes a draw from U(0, 1).
AUGMENTATIONS: tuple[Callable[[Tensor, float], Tensor], ...] = (
    lambda images, draw: images.flip(2 if draw < 0.5 else 3),
    lambda images, draw: (2 * draw * images).clamp(0, 1),
    lambda images, draw: TF.adjust_contrast(images, 2 * draw),
    lambda images, draw: TF.adjust_saturation(images, 2 * draw),
    lambda images, draw: TF.adjust_hue(images, draw - 0.5),
)


def scale_blocks(images: Tensor) -> Tensor:
    """Works at the authors' 224 px. As in their code, the images of a batch share their draws."""
    images = _resize(images, working_size(images))
    usable = len(AUGMENTATIONS) if images.shape[1] == 3 else 2
    images = AUGMENTATIONS[int(torch.randint(usable, ()))](images, float(torch.rand(())))
    rows, columns = (2, 3) if torch.rand(()) < 0.5 else (3, 2)
    heights, widths = _strips(images.shape[2], rows), _strips(images.shape[3], columns)
    return torch.cat(
        [torch.cat([_rescale(block) for block in strip.split(widths, 3)], 3) for strip in images.split(heights, 2)], 2
    )


def _strips(side: int, count: int) -> list[int]:
    spare = torch.rand(count - 1).sort().values * (1 - count * NARROWEST_STRIP)
    cuts = (side * (spare + NARROWEST_STRIP * torch.arange(1, count))).round().long()
    return [width for width in cuts.diff(prepend=torch.tensor([0]), append=torch.tensor([side])).tolist() if width]


def _rescale(block: Tensor) -> Tensor:
    """Shrink onto black, or crop and enlarge."""
    chance, draw, down, across = torch.rand(4).tolist()
    if chance >= SCALE_PROBABILITY:
        return block
    scale = 1 / MAX_SCALE + draw * (MAX_SCALE - 1 / MAX_SCALE)
    height, width = block.shape[2:]
    inner = [max(1, int(side * min(scale, 1 / scale))) for side in (height, width)]
    top, left = int(down * (height - inner[0] + 1)), int(across * (width - inner[1] + 1))
    if scale < 1:
        return F.pad(_resize(block, inner), (left, width - inner[1] - left, top, height - inner[0] - top))
    return _resize(block[:, :, top : top + inner[0], left : left + inner[1]], [height, width])


def _resize(images: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=size[1] < images.shape[3])
