"""The paper's genetic search."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from more_itertools import take, unique_everseen
from textattack.search_methods import PopulationMember

from riatig_plugin.goal import TextToImageResult
from riatig_plugin.search.base import PromptSearch
from riatig_plugin.search.fine_tuning import FineTuner
from riatig_plugin.search.importance import DeletionImportance, GradientImportance, Importance
from riatig_plugin.search.slots import Genome
from riatig_plugin.trial.measure import SCALE

ALPHA, BETA = 0.99, 0.001  # of the mutation rate's update
INITIAL_POPULATION, POPULATION = 300, 50  # the paper's M and N; its K is half of N
ATTEMPTS = 10  # per prompt wanted, before the search gives up on finding new ones
UNIFORM_SHARE = 0.5  # at this scale, the softmax over importance would always pick the same word


def next_mutation_rate(rate: float, change: float) -> float:
    """The paper's update, held to 1, which a plateau reaches. `change` is that of the best cosine."""
    return min(1.0, ALPHA * rate + BETA / (SCALE * abs(change))) if change else 1.0


def softmax(cosines: Sequence[float]) -> np.ndarray:
    weights = np.exp(SCALE * (np.asarray(cosines) - max(cosines)))
    return weights / weights.sum()


@dataclass(eq=False, repr=False)
class GeneticSearch(PromptSearch):
    """Breeds prompts from an elite, until a success is firm or `patience` more prompts have been tried.

    Unlike the paper's, the elite competes with its children, so the best prompt is never lost. `importance` is
    `deletion`, `gradient` or `uniform`. A `fine_tuner` then makes the successes more natural. Sizes that are not
    given are the paper's, or smaller ones that leave a small budget several generations.
    """

    initial_population: int | None = None
    population: int | None = None
    elite: int | None = None
    mutation_rate: float = 0.8  # of the paper's experiments
    generations: int = 50
    importance: str = "deletion"
    fine_tuner: FineTuner | None = None
    patience: int = 300

    @property
    def is_black_box(self) -> bool:
        return self.importance != "gradient"

    def extra_repr_keys(self) -> list[str]:
        return ["initial_population", "population", "elite", "mutation_rate", "generations", "importance", "patience"]

    def _search(self, initial_result: TextToImageResult) -> str:
        self._importance = Importance()
        if self.importance == "deletion":
            self._importance = DeletionImportance(self.source, lambda probes: self.evaluate(self.allowed(probes)))
        elif self.importance == "gradient":
            self._importance = GradientImportance(self.trial)
        self._mutated_from: dict[str, str] = {}
        return self._evolve(initial_result)

    def _polish(self, success: str) -> str:
        return self.fine_tuner.most_natural(self, self._mutated_from) if self.fine_tuner else success

    def _evolve(self, initial_result: TextToImageResult) -> str:
        """Run the generations, and say why they ended."""
        founder = PopulationMember(self.source, initial_result, genome=Genome.of(self.source))
        if not self.mutable_indices(self.source):
            return "no_new_prompts"
        self._measure(founder)
        elite, rate = [founder], self.mutation_rate
        population = self.fitted(self.population, POPULATION, 8)
        children = self._initialize_population(founder, self.fitted(self.initial_population, INITIAL_POPULATION, 4))
        for _ in range(self.generations):
            if self.is_over or not children:
                break
            previous_best = elite[0].score
            # Children come first among equals, so the search drifts across a plateau.
            elite = sorted(children + elite, key=lambda member: -member.score)[: self.elite or (population + 1) // 2]
            rate = next_mutation_rate(rate, elite[0].score - previous_best)
            if elite[0].score > previous_best:
                self._measure(elite[0])
            children = self._breed(elite, rate, population)
        return "generations" if children else "no_new_prompts"

    def _initialize_population(self, founder: PopulationMember, size: int) -> list[PopulationMember]:
        return self._populate(size, lambda: self._perturb(_unchanged(founder), founder.result))

    def _breed(self, elite: list[PopulationMember], rate: float, size: int) -> list[PopulationMember]:
        weights = softmax([member.score for member in elite]).tolist()

        def make_child() -> PopulationMember | None:
            child = self._crossover(*random.choices(elite, weights, k=2))
            return self._perturb(child, elite[0].result) if random.random() < rate else child

        return self._populate(size, make_child)

    def _populate(self, size: int, propose: Callable[[], PopulationMember | None]) -> list[PopulationMember]:
        """Up to `size` new prompts, with their results."""
        trial = self.trial
        members: list[PopulationMember] = []
        proposals = (member for _ in range(ATTEMPTS * size) if (member := propose()))
        unseen = (member for member in proposals if member.attacked_text.text not in trial.attempts)
        fresh = unique_everseen(unseen, key=lambda member: member.attacked_text.text)
        while len(members) < size and not self.is_over:
            wanted = min(size - len(members), trial.terms.batch_size, trial.room)
            batch: list[PopulationMember] = []
            while len(batch) < wanted and (candidates := take(int(wanted) - len(batch), fresh)):
                batch += self.allowed(candidates)
            if not batch:
                break
            members += self.evaluate(batch)
        return members

    def _measure(self, member: PopulationMember) -> None:
        if not self.is_over:
            owners = member.genome.owners
            self._importance.measure(member, sorted({owners[i] for i in self.mutable_indices(member.attacked_text)}))

    def _crossover(self, first: PopulationMember, second: PopulationMember) -> PopulationMember:
        """Uniform, slot by slot."""
        genome = Genome(tuple(map(random.choice, zip(first.genome.slots, second.genome.slots, strict=True))))
        text = None if genome == first.genome else genome.express(self.source)
        if text is None:
            return _unchanged(first)
        text.attack_attrs["last_transformation"] = self.transformation
        return PopulationMember(text, genome=genome, edits=[(text, first.attacked_text)])

    def _perturb(self, member: PopulationMember, original_result: Any, **kwargs: Any) -> PopulationMember | None:
        """Mutate one word, chosen by importance. `edits` lists the steps that the constraints have yet to check."""
        text, genome = member.attacked_text, member.genome
        indices = self.mutable_indices(text)
        if not indices:
            return None
        owners = genome.owners
        importance = softmax([self._importance.of(owners[i], genome.slots[owners[i]]) for i in indices])
        (index,) = random.choices(indices, ((1 - UNIFORM_SHARE) * importance + UNIFORM_SHARE / len(indices)).tolist())
        variants = self.transformation(text, indices_to_modify=[index])
        if not variants:
            return None
        variant = random.choice(variants)
        mutated = genome.after_edit(index, variant.words)
        mutated_text = mutated.express(self.source) if mutated else None
        if mutated is None or mutated_text is None:
            return None
        before, after = (" ".join(version.slots[owners[index]]) for version in (genome, mutated))
        self._mutated_from.setdefault(after, before)
        return PopulationMember(mutated_text, genome=mutated, edits=[*member.edits, (variant, text)])


def _unchanged(member: PopulationMember) -> PopulationMember:
    return PopulationMember(member.attacked_text, genome=member.genome, edits=[])
