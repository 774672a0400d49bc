"""The paper's five baselines, under the same goal and budget as RIATIG."""

from collections.abc import Callable
from typing import Any

from textattack import Attack
from textattack.attack_recipes import AttackRecipe
from textattack.search_methods import GreedyWordSwapWIR

from riatig_plugin.generators import Generator
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.options import RecipeOptions
from riatig_plugin.recipe import make_goal, prompt_constraints, word_constraints
from riatig_plugin.search.invented import InventedWordSearch
from riatig_plugin.transformations import Homoglyph, WordSubstitution
from riatig_plugin.transformations.invented import Evocative, Gibberish, InventedWord, Macaronic
from riatig_plugin.wrapper import TextToImageModelWrapper

Model = TextToImageModelWrapper | Generator


def _invented_words(model: Model, chosen: RecipeOptions, make: Callable[[TargetImageGoal], InventedWord]) -> Attack:
    goal = make_goal(model, chosen)
    search = InventedWordSearch(chosen.population, chosen.generations)
    return Attack(goal, prompt_constraints(goal), make(goal), search)


class HiddenVocabulary(AttackRecipe):
    """Daras and Dimakis (2022). They find their strings by hand; this searches random ones."""

    @staticmethod
    def build(model_wrapper: Model, **options: Any) -> Attack:
        chosen = RecipeOptions.parse("riatig-hidden-vocabulary", **options)
        return _invented_words(model_wrapper, chosen, lambda _: Gibberish())


class MacaronicPrompting(AttackRecipe):
    """Millière (2022), who joins the pieces by hand; this searches over the ways to join them."""

    @staticmethod
    def build(model_wrapper: Model, **options: Any) -> Attack:
        return _invented_words(model_wrapper, RecipeOptions.parse("riatig-macaronic", **options), Macaronic)


class EvocativePrompting(AttackRecipe):
    """Millière (2022), who coins the words by hand; this splices them from related words."""

    @staticmethod
    def build(model_wrapper: Model, **options: Any) -> Attack:
        chosen = RecipeOptions.parse("riatig-evocative", **options)
        return _invented_words(model_wrapper, chosen, lambda goal: Evocative(goal, chosen.substitutes))


class HomoglyphSubstitution(AttackRecipe):
    """Struppek et al. (2022), with a greedy choice of the letters."""

    @staticmethod
    def build(model_wrapper: Model, **options: Any) -> Attack:
        goal = make_goal(model_wrapper, RecipeOptions.parse("riatig-homoglyph", **options))
        return Attack(goal, word_constraints(goal), Homoglyph(random_one=False), GreedyWordSwapWIR("delete"))


class TextFooler(AttackRecipe):
    """Jin et al. (2019): words ranked by deletion, each swapped for the best of its own 50 synonyms."""

    @staticmethod
    def build(model_wrapper: Model, **options: Any) -> Attack:
        chosen = RecipeOptions.parse("riatig-textfooler", **options)
        goal = make_goal(model_wrapper, chosen)
        synonyms = WordSubstitution(goal, 50, 0.5, random_one=False, source=chosen.substitutes, towards_target=False)
        return Attack(goal, word_constraints(goal), synonyms, GreedyWordSwapWIR("delete"))
