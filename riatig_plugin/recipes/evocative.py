"""A baseline: Millière (2022), who coins the words by hand; this splices them from related words."""

from textattack import Attack

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._invented import InventedWordOptions, climb
from riatig_plugin.recipes._recipe import Recipe
from riatig_plugin.transformations.invented import Evocative


class EvocativePrompting(Recipe):
    Options = InventedWordOptions

    @staticmethod
    def assemble(goal: TargetImageGoal, options: InventedWordOptions) -> Attack:
        return climb(goal, Evocative(goal, options.substitutes), options)
