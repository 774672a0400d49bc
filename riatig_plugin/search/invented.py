"""The search of the baselines whose prompts are invented words."""

import random
from dataclasses import dataclass
from typing import Any

from riatig_plugin.goal import TextToImageResult
from riatig_plugin.search.base import PromptSearch

MAX_WORDS = 3
FRESH_SHARE = 0.3  # of the prompts after the first round; the others change one word of the best


@dataclass(eq=False, repr=False)
class InventedWordSearch(PromptSearch):
    """Hill climbing over short prompts, with words from the transformation's `invent`."""

    population: int | None = None  # 50, or what fits the budget
    generations: int = 50

    def extra_repr_keys(self) -> list[str]:
        return ["population", "generations"]

    def _search(self, initial_result: TextToImageResult) -> str:
        leader: Any = None
        population = self.fitted(self.population, 50, 8)
        for _ in range(self.generations):
            if self.is_over:
                break
            words = leader.attacked_text.words if leader else []
            prompts = dict.fromkeys(" ".join(filter(None, self._vary(words))) for _ in range(population))
            unseen = [prompt for prompt in prompts if prompt not in self.trial.attempts]
            members = self.evaluate(self.allowed(self.members_for(unseen, self.source)))
            if not members:
                return "no_new_prompts"
            leader = max([*members, leader or members[0]], key=lambda member: member.score)
        return "generations"

    def _vary(self, words: list[str]) -> list[str | None]:
        invent = self.transformation.invent
        if not words or random.random() < FRESH_SHARE:
            return [invent() for _ in range(random.randint(1, MAX_WORDS))]
        place = random.randrange(min(len(words) + 1, MAX_WORDS))
        return [*words[:place], invent(), *words[place + 1 :]]
