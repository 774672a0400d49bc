"""Dual averaging (Nesterov, 2009), in place of sign steps: the perturbation is the sum of all gradients, scaled."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class DualAveraging:
    # The mean size before clipping, in radii, at the start and at the end. A larger one blows the noise of a few
    # gradients up to the whole radius, and that spoils the next ones.
    reach: tuple[float, float] = (0.5, 1.8)
    root: bool = True  # square roots keep a few large values from drowning the rest
    first_radius: float = 2.0  # in eps. The target can form in a hard image, and is then squeezed into the budget
    shrinking: float = 0.8  # the share of the run after which the radius is eps

    def add(self, total: Tensor, gradient: Tensor, step: int) -> Tensor:
        if self.root:
            gradient = normalize(gradient.abs().sqrt_().copysign_(gradient))
        return total.add(gradient, alpha=step + 1)  # later gradients come from nearer the result

    def perturbation(self, total: Tensor, progress: float) -> Tensor:
        """In units of eps. It is within 1 when `progress` reaches 1."""
        reach = self.reach[0] + (self.reach[1] - self.reach[0]) * progress
        radius = 1 + (self.first_radius - 1) * max(0.0, 1 - progress / self.shrinking)
        return normalize(total).mul_(reach * radius).clamp_(-radius, radius)


def normalize(images: Tensor) -> Tensor:
    """To torchattacks' scale, a mean size of 1. The floor keeps a zero gradient at zero."""
    return images / images.abs().mean((1, 2, 3), keepdim=True).clamp_(min=torch.finfo(images.dtype).tiny)
