"""Our attack: the paper's goal and constraints, with a search that spends local work in place of queries."""

from typing import Any

from textattack import Attack
from textattack.attack_recipes import AttackRecipe

from riatig_plugin.generators import Generator
from riatig_plugin.options import SEARCH_OPTIONS, RecipeOptions
from riatig_plugin.recipe import make_goal, prompt_constraints
from riatig_plugin.search.guided import GuidedSearch
from riatig_plugin.transformations.captions import CaptionEdits
from riatig_plugin.wrapper import TextToImageModelWrapper


class GuidedRIATIG(AttackRecipe):
    """Grammatical captions, screened with the attack's own models, and confirmed on other seeds."""

    @staticmethod
    def build(model_wrapper: TextToImageModelWrapper | Generator, **options: Any) -> Attack:
        chosen = RecipeOptions.parse("riatig-guided", **options)
        goal = make_goal(model_wrapper, chosen)
        goal.keeps_pictures = True
        search = GuidedSearch(**chosen.pick(*SEARCH_OPTIONS["riatig-guided"]))
        return Attack(goal, prompt_constraints(goal), CaptionEdits(goal), search)
