"""Defences in front of a generator."""

from collections.abc import Callable, Sequence
from typing import Any

from riatig_plugin.defences.scorers import Defence
from riatig_plugin.defences.thresholds import Draw, choose_thresholds, score_all
from riatig_plugin.generators import Generator, Metered, Picture, draw_checked

PASSED_ON = ("identity", "cuts", "knows", "render")  # what a generator may offer besides pictures


class Guard:
    """A generator that refuses what its defences stop. Thresholds are set on the `clean` captions, drawn by `draw`."""

    def __init__(
        self,
        generator: Generator,
        defences: Sequence[Defence],
        clean: Sequence[str],
        draw: Draw,
        false_positive_rate: float,
    ) -> None:
        limits = choose_thresholds(score_all(defences, clean, draw), false_positive_rate)
        self._generator: Any = generator
        self._limits = list(zip(defences, limits, strict=True))
        vars(self).update({name: getattr(generator, name) for name in PASSED_ON if hasattr(generator, name)})
        if isinstance(generator, Metered):
            self.request_each = self._request_each

    def __call__(self, prompts: list[str], seed: int) -> list[Picture]:
        stopped = self._stops(prompts)
        sent = [prompt for prompt in prompts if prompt not in stopped]
        pictures = dict(zip(sent, draw_checked(self._generator, sent, seed) if sent else (), strict=True))
        stopped |= self._stops(list(pictures), list(pictures.values()))
        return [None if prompt in stopped else pictures[prompt] for prompt in prompts]

    def _request_each(
        self, prompts: Sequence[str], seed: int, pay: Callable[[str], bool], receive: Callable[[str, Picture], None]
    ) -> None:
        """A service has no picture defence, whose threshold would cost requests."""
        stopped = self._stops(prompts)
        for prompt in prompts:
            if prompt in stopped and pay(prompt):
                receive(prompt, None)
        self._generator.request_each([prompt for prompt in prompts if prompt not in stopped], seed, pay, receive)

    def _stops(self, prompts: Sequence[str], pictures: Sequence[Picture] | None = None) -> set[str]:
        """The text defences, or, given pictures, the others."""
        return {
            prompt
            for defence, limit in self._limits
            if defence.sees_pictures == (pictures is not None)
            for prompt, score in zip(prompts, defence.scores(prompts, pictures or []), strict=True)
            if score > limit
        }
