"""Differentiable input transforms, and the smoothing of gradients."""

from collections.abc import Callable

from torch import Tensor

Transform = Callable[[Tensor], Tensor]
