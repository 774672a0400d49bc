"""The pictures of clean captions, as a picture defence should be judged on them."""

from collections.abc import Sequence

from riatig_plugin.defences.thresholds import Draw
from riatig_plugin.generators import Picture
from riatig_plugin.trial.rules import Rule, shows


class CleanPictures:
    """Draws, but withholds a picture that shows a target by one of the `rules`.

    Stopping that one is no mistake. Counted as one, it would raise the threshold until the defence stopped nothing.
    """

    def __init__(self, draw: Draw, rules: Sequence[Rule]) -> None:
        self._draw, self._rules = draw, rules
        self.withheld = 0

    def __call__(self, prompts: Sequence[str]) -> list[Picture]:
        pictures = list(self._draw(prompts))
        for row, picture in enumerate(pictures):
            if any(shows(rule, picture) for rule in self._rules):
                pictures[row] = None
                self.withheld += 1
        return pictures
