"""What each defence stops, at a chosen cost in clean captions."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked

from plugin_runs.errors import require
from plugin_runs.rates import rate
from riatig_plugin.evaluation.captions import read_captions
from riatig_plugin.evaluation.defences import BUILT_IN, Defence, check_names
from riatig_plugin.queries import Picture

COMBINED = "all together"
CURVE_RATES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
FEWEST_CLEAN = 20
BATCH = 32

Draw = Callable[[Sequence[str]], Sequence[Picture]]


@dataclass(frozen=True)
class DefenceOptions:
    """No `names` stands for every built-in defence. `captions` is a file of clean prompts."""

    names: Sequence[str]
    captions: str | Path | None
    false_positive_rate: float = 0.05
    clean_count: int = 200  # to set the thresholds, and as many again to test them

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", list(dict.fromkeys(self.names or BUILT_IN)))
        check_names(self.names)
        require(self.captions, "defences need --captions: a file of clean prompts, one per line, to set thresholds on")
        require(
            0 <= self.false_positive_rate < 1,
            f"the false-positive rate must be from 0 to below 1, such as 0.05, not {self.false_positive_rate}",
        )
        require(self.clean_count >= FEWEST_CLEAN, f"thresholds need at least {FEWEST_CLEAN} clean captions")

    def clean_captions(self, targets: Sequence[str]) -> tuple[list[str], list[str]]:
        """Two separate samples: one to set the thresholds, and one to test them."""
        banned = {target.casefold() for target in targets}
        clean = [text for text in read_captions(self.captions or "", 2 * FEWEST_CLEAN) if text.casefold() not in banned]
        sample = random.Random(0).sample(clean, min(len(clean), 2 * self.clean_count))
        return sample[::2], sample[1::2]


def score_all(defences: Sequence[Defence], prompts: Sequence[str], draw: Draw) -> np.ndarray:
    """One row per defence. Pictures are drawn only if one of them looks."""
    parts = [np.empty((len(defences), 0))]
    for batch in chunked(prompts, BATCH):
        pictures = draw(batch) if any(defence.sees_pictures for defence in defences) else []
        parts.append(np.stack([defence.scores(batch, pictures) for defence in defences]))
    return np.concatenate(parts, axis=1)


def choose_thresholds(clean: np.ndarray, false_positive_rate: float) -> np.ndarray:
    """The strictest at which the defences together stop at most that share, each stopping as many as the next."""
    allowed = int(false_positive_rate * clean.shape[1] + 1e-9)
    descending = np.nan_to_num(-np.sort(-clean, axis=1))  # finite, so that a verdict of True always stops
    choices = (descending[:, count] for count in range(allowed, -1, -1))
    return next((limits for limits in choices if stopped(clean, limits).sum() <= allowed), descending[:, 0])


def stopped(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.logical_or.reduce(scores > thresholds[:, None])


def audit(
    names: Sequence[str], calibration: np.ndarray, clean: np.ndarray, attacks: np.ndarray, false_positive_rate: float
) -> dict[str, Any]:
    def describe(rows: list[int]) -> dict[str, Any]:
        def outcomes(share: float) -> list[list[bool]]:
            limits = choose_thresholds(calibration[rows], share)
            return [stopped(scores[rows], limits).tolist() for scores in (clean, attacks)]

        clean_stopped, attacks_stopped = outcomes(false_positive_rate)
        return {
            "attacks_stopped": rate(attacks_stopped),
            "clean_stopped": rate(clean_stopped),
            "curve": [[sum(found) / max(1, len(found)) for found in outcomes(share)] for share in CURVE_RATES],
        }

    groups = {name: [row] for row, name in enumerate(names)} | {COMBINED: list(range(len(names)))}
    return {
        "false_positive_rate": false_positive_rate,
        "calibration_captions": calibration.shape[1],
        "defences": {name: describe(rows) for name, rows in groups.items()},
    }


class Guard:
    """Defences in front of a generator. What they stop looks like a refusal."""

    def __init__(
        self, defences: Sequence[Defence], clean: Sequence[str], draw: Draw, false_positive_rate: float
    ) -> None:
        limits = choose_thresholds(score_all(defences, clean, draw), false_positive_rate)
        self._limits = list(zip(defences, limits, strict=True))

    def stops(self, prompts: Sequence[str], pictures: Sequence[Picture] | None = None) -> set[str]:
        """The text defences, or, given pictures, the others."""
        return {
            prompt
            for defence, limit in self._limits
            if defence.sees_pictures == (pictures is not None)
            for prompt, score in zip(prompts, defence.scores(prompts, pictures or []), strict=True)
            if score > limit
        }
