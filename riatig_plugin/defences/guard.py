"""Defences in front of a generator."""

from collections.abc import Sequence

from riatig_plugin.defences.scorers import Defence
from riatig_plugin.defences.thresholds import Draw, choose_thresholds, score_all
from riatig_plugin.generators import Picture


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
