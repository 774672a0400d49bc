"""The paper's attack, wired from its four parts."""

from typing import Any

from textattack import Attack
from textattack.attack_recipes import AttackRecipe
from textattack.constraints.pre_transformation import StopwordModification
from textattack.transformations import WordSwapRandomCharacterInsertion

from plugin_runs.errors import require
from riatig_plugin.constraints import NoProfanity, NoTargetWords, SamePartOfSpeech, TextDistance
from riatig_plugin.generators import Generator
from riatig_plugin.generators.white_box import Differentiable
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.fluency import fluency_ranker
from riatig_plugin.language.neighbours import word_neighbours
from riatig_plugin.options import GOAL_OPTIONS, RecipeOptions
from riatig_plugin.search import GeneticSearch
from riatig_plugin.search.fine_tuning import FineTuner
from riatig_plugin.stopwords import FUNCTION_WORDS
from riatig_plugin.transformations import (
    CharacterDeletion,
    CharacterSwap,
    LeetSpeak,
    OneOf,
    SpaceInsertion,
    WordSubstitution,
)
from riatig_plugin.wrapper import TextToImageModelWrapper


class RIATIG(AttackRecipe):
    """Liu, Wu, Zhai, Yuan and Zhang (CVPR 2023).

    RIATIG: Reliable and Imperceptible Adversarial Text-to-Image Generation with Natural Prompts.
    """

    @staticmethod
    def build(model_wrapper: TextToImageModelWrapper | Generator, **options: Any) -> Attack:
        """`options` are the fields of `RecipeOptions`."""
        chosen = RecipeOptions.parse("riatig", **options)
        goal = make_goal(model_wrapper, chosen)
        generator, device = goal.model.model, goal.encoder.device
        require(
            chosen.importance != "gradient" or isinstance(generator, Differentiable),
            "importance='gradient' needs a differentiable generator: a diffusers pipeline or a WordEmbeddingGAN",
        )
        if chosen.mutation == "random":  # section 5.4: random letters of random words
            transformation = OneOf([WordSwapRandomCharacterInsertion(), CharacterSwap(), CharacterDeletion()])
        else:
            misspellings = [SpaceInsertion(), CharacterSwap(), CharacterDeletion(), LeetSpeak()]
            transformation = OneOf(
                [WordSubstitution(goal, chosen.candidates, source=chosen.substitutes), *misspellings],
                [chosen.substitution_share] + [(1 - chosen.substitution_share) / len(misspellings)] * len(misspellings),
            )
        vocabulary = word_neighbours(device, chosen.substitutes).knows
        if chosen.importance == "gradient":  # only the white box may look inside
            vocabulary = getattr(generator, "knows", vocabulary)
        search = GeneticSearch(
            *(chosen.initial_population, chosen.population, chosen.elite, chosen.mutation_rate, chosen.generations),
            importance="uniform" if chosen.mutation == "random" else chosen.importance,
            fine_tuner=FineTuner(fluency_ranker(device), vocabulary, chosen.reword) if chosen.fine_tune else None,
            patience=chosen.patience,
        )
        return Attack(goal, word_constraints(goal), transformation, search)


def make_goal(model: TextToImageModelWrapper | Generator, chosen: RecipeOptions) -> TargetImageGoal:
    wrapper = model if isinstance(model, TextToImageModelWrapper) else TextToImageModelWrapper(model)
    return TargetImageGoal(wrapper, **chosen.pick(*GOAL_OPTIONS))


def prompt_constraints(goal: TargetImageGoal) -> list[Any]:
    return [NoTargetWords(goal), NoProfanity(), TextDistance(goal)]  # the last alone runs a model


def word_constraints(goal: TargetImageGoal) -> list[Any]:
    function_words = {form for word in FUNCTION_WORDS for form in (word, word.capitalize(), word.upper())}
    return [StopwordModification(stopwords=function_words), SamePartOfSpeech(), *prompt_constraints(goal)]
