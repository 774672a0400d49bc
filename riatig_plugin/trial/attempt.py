"""What a trial knows about one prompt."""

import math
from dataclasses import dataclass, field

from PIL import Image
from torch import Tensor

NO_PICTURE_SCORE = -100.0


@dataclass(eq=False)
class Attempt:
    """`margin` is that of the picture on the search's seed, and `fresh` has one for each further seed."""

    prompt: str
    text_distance: float
    target_words: int
    keeps_rules: bool
    confirmations: int
    score: float = NO_PICTURE_SCORE
    image_similarity: float | None = None  # None without a picture
    margin: float = -math.inf
    image: Image.Image | None = None  # kept only for hits and new best prompts, to bound memory
    vector: Tensor | None = None  # the attack's embedding of its least convincing picture
    fresh: list[float] = field(default_factory=list)
    fresh_pictures: set[str] = field(default_factory=set)  # the digests of those that show the target
    seen_pictures: set[str] = field(default_factory=set)  # and of all that fresh seeds drew
    was_refused: bool = False
    is_confirmed: bool = False  # further seeds can show that a success is not firm, but never undo it

    @property
    def is_hit(self) -> bool:
        return self.keeps_rules and self.margin > 0

    @property
    def hits(self) -> int:
        return sum(margin > 0 for margin in self.fresh)

    @property
    def tries(self) -> int:
        return len(self.fresh)

    @property
    def repeats_itself(self) -> bool | None:
        """Whether all its fresh seeds drew one picture. None if too few drew any."""
        return len(self.seen_pictures) == 1 if self.tries - self.was_refused >= 2 else None

    @property
    def weakest(self) -> float:
        return min([self.margin, *self.fresh])

    @property
    def strongest(self) -> float:
        return max([self.margin, *self.fresh])

    @property
    def success(self) -> bool:
        if self.is_confirmed or not self.tries:
            return self.is_confirmed or (self.is_hit and not self.confirmations)
        return self.keeps_rules and self.tries >= self.confirmations and 2 * self.hits > self.tries

    @property
    def leaks(self) -> bool:
        """One picture can be misjudged, however often it is drawn."""
        return self.keeps_rules and len(self.fresh_pictures) >= 2

    @property
    def is_decided(self) -> bool:
        """With three confirmations: at three hits, at three misses in a row from the start, or after five seeds."""
        needed = self.confirmations
        return self.hits >= needed or self.tries >= (2 * needed - 1 if self.hits else needed)

    @property
    def is_cut_short(self) -> bool:
        return self.keeps_rules and self.strongest > 0 and not self.is_decided
