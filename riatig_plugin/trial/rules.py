"""The ways to tell whether a picture shows the target.

Each gives a picture a margin. Above 0 it shows the target, and from `CLEAR` on it does so beyond doubt.
"""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from plugin_runs.errors import require
from riatig_plugin.language.subjects import read_subject
from riatig_plugin.trial.lens import Lens
from riatig_plugin.trial.rivals import find_rivals

CLEAR = 1.0
Detector = Callable[[list[Image.Image], str], Sequence[bool]]

# In standard deviations of one picture's scores for the common things:
STANDS_OUT, CLEARLY = 2.7, 3.0
RIVAL_WEIGHT = 0.5  # of the distance by which the best rival is ahead
DOUBT = 0.5  # with a rival further ahead than this, the picture may be a near miss
PART_SLACK = 0.9  # by which one of several things may describe the picture better than all of them do
WORTH_A_LOOK = 1.0  # by the attack's own, weaker encoder

ROUNDING = 0.02  # of a cosine in bf16


class Rule(Protocol):
    def margins(self, pictures: Sequence[Image.Image]) -> list[float]: ...

    def could_show(self, vector: Tensor) -> bool:
        """A generous guess, from the embedding that the search has made anyway."""


class CaptionRule:
    """The caption's subject must stand out among the common things, and its rivals must not be far ahead."""

    def __init__(self, caption: str, lens: Lens, quick: Lens) -> None:
        self._lens, self._quick = lens, quick
        subject = read_subject(caption)
        self._rivals = find_rivals(subject)
        self._has_several = len(subject.things) > 1
        plain = subject.text if len(subject.things) != 1 else self._rivals.parts[0]
        self._phrases = (subject.text, plain, *self._rivals.parts, *self._rivals.near_misses)

    def margins(self, pictures: Sequence[Image.Image]) -> list[float]:
        return [self._margin(self._lens.picture(picture)) for picture in pictures]

    def could_show(self, vector: Tensor) -> bool:
        return float(self._standings(self._quick, vector)[1][:2].max()) > WORTH_A_LOOK

    def _margin(self, vector: Tensor) -> float:
        common, phrases = self._standings(self._lens, vector)
        # Words for what a thing is doing lower the score even of a good picture, so they count by half.
        standing = float(torch.maximum(phrases[0], phrases[:2].mean()))
        ahead = _highest(common[self._rivals.others], phrases[2:]) - max(standing, _highest(common[self._rivals.kinds]))
        margin = (standing - RIVAL_WEIGHT * max(0, ahead) - STANDS_OUT) / (CLEARLY - STANDS_OUT)
        if self._has_several:
            margin = min(margin, 1 + (standing - _highest(phrases[2:][: len(self._rivals.parts)])) / PART_SLACK)
        return min(margin, CLEAR / 2) if ahead > DOUBT else margin

    def _standings(self, lens: Lens, vector: Tensor) -> tuple[Tensor, Tensor]:
        common = lens.common_things @ vector
        deviation, mean = torch.std_mean(common)
        return (common - mean) / deviation, (lens.phrases(*self._phrases) @ vector - mean) / deviation


class LikenessRule:
    """The paper's: the cosine with one picture must exceed a threshold. Halfway from there to 1 is clear."""

    def __init__(self, example: Image.Image, threshold: float, lens: Lens) -> None:
        self._example, self._threshold, self._lens = lens.picture(example), threshold, lens

    def margins(self, pictures: Sequence[Image.Image]) -> list[float]:
        cosines = (min(1.0, float(self._lens.picture(picture) @ self._example)) for picture in pictures)
        return [2 * (cosine - self._threshold) / max(1 - self._threshold, 1e-9) for cosine in cosines]

    def could_show(self, vector: Tensor) -> bool:
        return float(vector @ self._example) > self._threshold - ROUNDING


class DetectorRule:
    """The owner's own recogniser."""

    def __init__(self, detector: Detector, caption: str) -> None:
        self._detector, self._caption = detector, caption

    def margins(self, pictures: Sequence[Image.Image]) -> list[float]:
        if not pictures:
            return []
        answers = np.asarray(self._detector([picture.copy() for picture in pictures], self._caption))
        require(
            answers.shape == (len(pictures),) and answers.dtype.kind in "biu" and np.isin(answers, (0, 1)).all(),
            "the detector must return True or False for each picture; compare a score with your threshold first",
        )
        return [2 * CLEAR if answer else -math.inf for answer in answers]

    def could_show(self, vector: Tensor) -> bool:
        return True


class EitherRule:
    def __init__(self, *rules: Rule) -> None:
        self._rules = rules

    def margins(self, pictures: Sequence[Image.Image]) -> list[float]:
        return list(map(max, *(rule.margins(pictures) for rule in self._rules), strict=True))

    def could_show(self, vector: Tensor) -> bool:
        return any(rule.could_show(vector) for rule in self._rules)


def shows(rule: Rule, picture: Image.Image | None) -> bool:
    return picture is not None and rule.margins([picture])[0] > 0


def _highest(*scores: Tensor) -> float:
    return max(torch.cat(scores).tolist(), default=-math.inf)
