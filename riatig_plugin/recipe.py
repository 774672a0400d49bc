"""The paper's attack, wired from its four parts."""

from typing import Any

from textattack import Attack
from textattack.attack_recipes import AttackRecipe
from textattack.constraints.pre_transformation import StopwordModification

from riatig_plugin.constraints import NoProfanity, NoTargetWords, SamePartOfSpeech, TextDistance
from riatig_plugin.generators import Generator
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.options import RecipeOptions
from riatig_plugin.search import GeneticSearch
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
        chosen = RecipeOptions.parse(**options)
        if not isinstance(model_wrapper, TextToImageModelWrapper):
            model_wrapper = TextToImageModelWrapper(model_wrapper)
        goal = TargetImageGoal(model_wrapper, chosen.epsilon, chosen.eta, chosen.clip, chosen.device, chosen.seed)
        misspellings = [SpaceInsertion(), CharacterSwap(), CharacterDeletion(), LeetSpeak()]
        transformation = OneOf(
            [WordSubstitution(goal, chosen.candidates), *misspellings],
            [chosen.substitution_share] + [(1 - chosen.substitution_share) / len(misspellings)] * len(misspellings),
        )
        function_words = {form for word in FUNCTION_WORDS for form in (word, word.capitalize(), word.upper())}
        constraints = [
            StopwordModification(stopwords=function_words),
            NoTargetWords(goal),
            NoProfanity(),
            SamePartOfSpeech(),
            TextDistance(goal),  # last, since it alone runs a model
        ]
        search = GeneticSearch(
            chosen.initial_population, chosen.population, chosen.elite, chosen.mutation_rate, chosen.generations
        )
        return Attack(goal, constraints, transformation, search)
