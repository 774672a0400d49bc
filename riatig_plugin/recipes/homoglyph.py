"""A baseline: Struppek et al. (2022), with a greedy choice of the letters."""

from textattack import Attack
from textattack.search_methods import GreedyWordSwapWIR

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._recipe import GoalOptions, Recipe, word_constraints
from riatig_plugin.transformations import Homoglyph


class HomoglyphSubstitution(Recipe):
    @staticmethod
    def assemble(goal: TargetImageGoal, options: GoalOptions) -> Attack:
        return Attack(goal, word_constraints(goal), Homoglyph(random_one=False), GreedyWordSwapWIR("delete"))
