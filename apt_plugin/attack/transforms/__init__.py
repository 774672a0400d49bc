"""Differentiable input transforms, and the smoothing of gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor

Transform = Callable[[Tensor], Tensor]


class ScheduledTransform(ABC):
    """A transform that changes over a run. `eps` is on the [0, 1] scale."""

    @abstractmethod
    def at(self, step: int, steps: int, eps: float) -> Transform: ...
