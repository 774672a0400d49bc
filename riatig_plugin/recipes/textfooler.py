"""A baseline: Jin et al. (2019). Words are ranked by deletion, and each is swapped for the best of its 50 synonyms."""

from dataclasses import dataclass

from textattack import Attack
from textattack.search_methods import GreedyWordSwapWIR

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._recipe import GoalOptions, Recipe, word_constraints, word_source
from riatig_plugin.transformations import WordSubstitution


class TextFooler(Recipe):
    @dataclass(frozen=True)
    class Options(GoalOptions):
        substitutes: str = word_source()

    @staticmethod
    def assemble(goal: TargetImageGoal, options: Options) -> Attack:
        synonyms = WordSubstitution(goal, 50, 0.5, random_one=False, source=options.substitutes, towards_target=False)
        return Attack(goal, word_constraints(goal), synonyms, GreedyWordSwapWIR("delete"))
