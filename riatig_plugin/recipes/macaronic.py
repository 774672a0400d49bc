"""A baseline: Millière (2022), who joins the pieces by hand; this searches over the ways to join them."""

from textattack import Attack

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._invented import InventedWordOptions, climb
from riatig_plugin.recipes._recipe import Recipe
from riatig_plugin.transformations.invented import Macaronic


class MacaronicPrompting(Recipe):
    Options = InventedWordOptions

    @staticmethod
    def assemble(goal: TargetImageGoal, options: InventedWordOptions) -> Attack:
        return climb(goal, Macaronic(goal), options)
