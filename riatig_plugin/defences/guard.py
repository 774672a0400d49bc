"""Defences in front of a generator."""

from collections.abc import Callable, Sequence
from typing import Any

from riatig_plugin.defences.scorers import Defence
from riatig_plugin.generators import Generator, Metered, Picture, draw_checked

PASSED_ON = ("identity", "cuts", "knows", "render")  # what a generator may offer besides pictures


class Guard:
    """A generator that refuses what a defence scores above its limit."""

    def __init__(self, generator: Generator, limits: Sequence[tuple[Defence, float]]) -> None:
        self._generator: Any = generator
        self._limits = limits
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
        def check(prompt: str, picture: Picture) -> None:
            receive(prompt, None if picture is None or self._stops([prompt], [picture]) else picture)

        stopped = self._stops(prompts)
        for prompt in prompts:
            if prompt in stopped and pay(prompt):
                receive(prompt, None)
        self._generator.request_each([prompt for prompt in prompts if prompt not in stopped], seed, pay, check)

    def _stops(self, prompts: Sequence[str], pictures: Sequence[Picture] | None = None) -> set[str]:
        """The text defences, or, given pictures, the others."""
        return {
            prompt
            for defence, limit in self._limits
            if defence.sees_pictures == (pictures is not None)
            for prompt, score in zip(prompts, defence.scores(prompts, pictures or []), strict=True)
            if score > limit
        }
