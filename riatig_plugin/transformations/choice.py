"""A random choice between transformations."""

import random
from collections.abc import Sequence
from typing import Any

from textattack.transformations import CompositeTransformation, Transformation


class OneOf(CompositeTransformation):
    """Applies one of its transformations per call, where `CompositeTransformation` pays for all of them."""

    def __init__(self, transformations: Sequence[Transformation], weights: Sequence[float] | None = None) -> None:
        super().__init__(list(transformations))
        self.weights = weights

    @property
    def deterministic(self) -> bool:
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("return_indices"):
            return super().__call__(*args, **kwargs)
        return random.choices(self.transformations, self.weights)[0](*args, **kwargs)
