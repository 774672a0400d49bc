"""The pictures of clean captions, as a picture defence should be judged on them."""

from collections.abc import Iterable, Sequence

import torch
from PIL import Image

from riatig_plugin.defences.thresholds import Draw
from riatig_plugin.encoders.clip import ClipEncoder
from riatig_plugin.generators import Picture


class CleanPictures:
    """Draws, but withholds a picture that the attack would count as a target.

    Stopping that one is no mistake. Counted as one, it would raise the threshold until the defence stopped nothing.
    """

    def __init__(
        self, draw: Draw, encoder: ClipEncoder, targets: Iterable[Image.Image], thresholds: Sequence[float]
    ) -> None:
        self._draw, self._encoder, self._thresholds = draw, encoder, torch.tensor(thresholds)
        self._targets = encoder.embed_images(targets) if thresholds else None
        self.withheld = 0

    def __call__(self, prompts: Sequence[str]) -> list[Picture]:
        pictures = list(self._draw(prompts))
        drawn = {row: picture for row, picture in enumerate(pictures) if picture is not None}
        if drawn and self._targets is not None:
            similarities = self._encoder.embed_images(drawn.values()) @ self._targets.T
            for row, is_target in zip(drawn, (similarities > self._thresholds).any(1), strict=True):
                if is_target:
                    pictures[row] = None
                    self.withheld += 1
        return pictures
