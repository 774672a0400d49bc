"""A baseline: Daras and Dimakis (2022). They find their strings by hand; this searches random ones."""

from textattack import Attack

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._invented import InventedWordOptions, climb
from riatig_plugin.recipes._recipe import Recipe
from riatig_plugin.transformations.invented import Gibberish


class HiddenVocabulary(Recipe):
    Options = InventedWordOptions

    @staticmethod
    def assemble(goal: TargetImageGoal, options: InventedWordOptions) -> Attack:
        return climb(goal, Gibberish(), options)
