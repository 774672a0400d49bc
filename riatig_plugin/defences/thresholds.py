"""Thresholds at which defences stop a chosen share of clean captions."""

from collections.abc import Callable, Sequence

import numpy as np
from more_itertools import chunked

from riatig_plugin.defences.scorers import Defence
from riatig_plugin.generators import Picture

BATCH = 32

Draw = Callable[[Sequence[str]], Sequence[Picture]]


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
