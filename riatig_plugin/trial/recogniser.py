"""Chooses the rule by which a case's pictures are judged."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image

from plugin_runs.clip import check_encoder_name, quick_encoder, shared_encoder
from plugin_runs.errors import require
from plugin_runs.user_code import load_object
from riatig_plugin.generators import Picture
from riatig_plugin.trial.lens import Lens, lens_of
from riatig_plugin.trial.rules import CaptionRule, Detector, DetectorRule, EitherRule, LikenessRule, Rule, shows

RECOGNISER = "ViT-B-16-SigLIP2/webli"  # no default gallery or judge uses it
PAPER_EPSILON = 0.80
# Unrelated photographs score about 0.5, so the paper's epsilon lies this share of the way from chance to 1.
SHARE_ABOVE_CHANCE = 0.6
MAX_THRESHOLD = 0.99  # the example itself must always pass


class Choice(NamedTuple):
    name: str  # a record's `recognised_by`
    rule: Rule
    threshold: float | None = None


class Recogniser:
    """`clip` is the attack's encoder, and `model` the one that reads pictures against captions."""

    def __init__(
        self,
        clip: str,
        model: str,
        device: torch.device,
        epsilon: float | None = None,
        detector: Detector | str | None = None,
    ) -> None:
        require(epsilon is None or detector is None, "give an epsilon or a detector, not both")
        self._epsilon, self.detector = epsilon, None if detector is None else _load_detector(detector)
        self.models, self.device = (clip, model), device
        for name in self.models:
            check_encoder_name(name)

    # Each model loads when it is first needed, so that a generator that fails does so at once.
    @property
    def quick(self) -> Lens:
        return lens_of(quick_encoder(self.models[0], self.device))

    @property
    def exact(self) -> Lens:
        return lens_of(shared_encoder(self.models[0], self.device, torch.float32))

    def by_caption(self, caption: str) -> Rule:
        """Ours, even where there is a detector, which need know only its owner's targets."""
        return CaptionRule(caption, lens_of(quick_encoder(self.models[1], self.device)), self.quick)

    def choose(
        self, caption: str, example: Picture = None, unrelated: Picture = None, *, others: Sequence[Image.Image] = ()
    ) -> Choice:
        """`example` and any `others` are pictures of the target, and `unrelated` one of the system's other pictures."""
        if self.detector:
            return Choice("detector", DetectorRule(self.detector, caption))
        if example and self._epsilon is not None:
            return Choice("epsilon", LikenessRule(example, self._epsilon, self.exact), self._epsilon)
        by_caption = self.by_caption(caption)
        if example is None or all(shows(by_caption, picture) for picture in (example, *others)):
            return Choice("caption", by_caption)
        # The caption fails this control, so likeness must count too. Drawings in one style are all alike.
        chance = float(self.exact.picture(unrelated) @ self.exact.picture(example)) if unrelated else 0.0
        threshold = min(MAX_THRESHOLD, max(PAPER_EPSILON, chance + SHARE_ABOVE_CHANCE * (1 - chance)))
        likenesses = (LikenessRule(picture, threshold, self.exact) for picture in (example, *others))
        return Choice("example", EitherRule(*likenesses, by_caption), threshold)


def _load_detector(detector: Detector | str) -> Detector:
    if isinstance(detector, str):
        require(detector.startswith("python:"), f"unknown detector {detector!r}; write python:FILE:NAME")
    found = load_object(detector.removeprefix("python:")) if isinstance(detector, str) else detector
    require(callable(found), "the detector must be a function of (pictures, target_caption)")
    return found
