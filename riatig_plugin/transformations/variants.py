"""What our word swaps share."""

import random

from textattack.transformations import WordSwap


class VariantSwap(WordSwap):
    def __init__(self, random_one: bool = True) -> None:
        super().__init__()
        self.random_one = random_one

    @property
    def deterministic(self) -> bool:
        return not self.random_one

    def pick(self, variants: list[str]) -> list[str]:
        return [random.choice(variants)] if self.random_one and variants else variants
