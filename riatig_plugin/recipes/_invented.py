"""What the three baselines with invented words share."""

from dataclasses import dataclass

from textattack import Attack

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._recipe import GoalOptions, count, prompt_constraints, word_source
from riatig_plugin.search.invented import InventedWordSearch
from riatig_plugin.transformations.invented import InventedWord


@dataclass(frozen=True)
class InventedWordOptions(GoalOptions):
    population: int | None = count(InventedWordSearch.population)
    generations: int = count(InventedWordSearch.generations)
    substitutes: str = word_source()


def climb(goal: TargetImageGoal, words: InventedWord, options: InventedWordOptions) -> Attack:
    return Attack(goal, prompt_constraints(goal), words, InventedWordSearch(options.population, options.generations))
