"""The transform of `strong`: a random view of each image, at a small working size."""

import math
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from apt_plugin.attack.transforms import ScheduledTransform, Transform

TRAINING_SIDE = 224  # what most surrogates were trained on
SMALLEST_SHARE = 224 / 299
FULL_EPS = 16 / 255


def working_size(images: Tensor, share: float = 1.0) -> list[int]:
    """`share` of the size to work at: 224 px, but never more than the images have, nor under three quarters of it."""
    sides = images.shape[2:]
    scale = min(1.0, max(SMALLEST_SHARE, TRAINING_SIDE / min(sides)))
    return [max(1, round(side * scale * share)) for side in sides]


def pixel_centres(side: int, like: Tensor) -> Tensor:
    """From -1 to 1, as `grid_sample` counts."""
    return (torch.arange(side, dtype=like.dtype, device=like.device) + 0.5) * 2 / side - 1


@dataclass(frozen=True)
class RandomViews(ScheduledTransform):
    """Zoom, turn, shift, flip, contrast and brightness, drawn per image. The ranges are those at full strength."""

    share: float = 6 / 7  # of the working size: 192 px, which is a whole number of 16 and 32 px patches
    widths: tuple[float, float] = (0.5, 1.5)  # of the view, in picture widths
    degrees: float = 15
    shift: float = 0.1  # beyond what the zoom leaves free
    flip_prob: float = 0.5
    padding: str = "reflection"  # fills a wide view with more copies of the perturbation, where black would waste it
    contrast: tuple[float, float] = (0.6, 1.2)
    brightness: float = 0.15
    first_strength: float = 0.3
    ramp: float = 0.4  # the share of the run after which the strength is 1
    eps_power: float = 2 / 3

    def at(self, step: int, steps: int, eps: float) -> Transform:
        strength = min(1.0, self.first_strength + (1 - self.first_strength) * step / (self.ramp * steps))
        # A small perturbation cannot hold under strong views, and then fails on the surrogates too.
        strength *= min(1.0, max(eps, 1 / 255) / FULL_EPS) ** self.eps_power
        return partial(self.view, strength=strength)

    def view(self, images: Tensor, strength: float) -> Tensor:
        def draw(low: float, high: float) -> Tensor:
            return strength * images.new_empty(len(images), 1, 1).uniform_(low, high)

        width = draw(*map(math.log, self.widths)).exp()
        angle = draw(-1, 1) * math.radians(self.degrees)
        room = (1 - width).abs() / strength + self.shift
        cos, sin = width * angle.cos(), width * angle.sin()
        row, column = (pixel_centres(side, images) for side in working_size(images, self.share))
        column = column * (1 - 2 * images.new_empty(len(images), 1, 1).bernoulli_(self.flip_prob))
        x = cos * column + (room * draw(-1, 1) - sin * row[:, None])
        y = sin * column + (room * draw(-1, 1) + cos * row[:, None])
        view = F.grid_sample(images, torch.stack([x, y], dim=3), padding_mode=self.padding, align_corners=False)

        contrast = 1 + draw(*(limit - 1 for limit in self.contrast))
        offset = (1 - contrast) / 2 + draw(-self.brightness, self.brightness)
        return torch.addcmul(offset[:, None], view, contrast[:, None])
