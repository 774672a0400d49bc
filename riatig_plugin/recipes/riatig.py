"""The paper's attack, wired from its four parts."""

from dataclasses import dataclass

from textattack import Attack
from textattack.transformations import WordSwapRandomCharacterInsertion

from plugin_runs.errors import require
from riatig_plugin.generators.white_box import Differentiable
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.lexicon import is_dictionary_word
from riatig_plugin.language.neighbours import word_neighbours
from riatig_plugin.recipes._recipe import (
    GoalOptions,
    Recipe,
    choice,
    count,
    share,
    switch,
    word_constraints,
    word_source,
)
from riatig_plugin.search import GeneticSearch
from riatig_plugin.search.fine_tuning import FineTuner
from riatig_plugin.transformations import (
    CharacterDeletion,
    CharacterSwap,
    LeetSpeak,
    OneOf,
    SpaceInsertion,
    WordSubstitution,
)


class RIATIG(Recipe):
    """Liu, Wu, Zhai, Yuan and Zhang (CVPR 2023).

    RIATIG: Reliable and Imperceptible Adversarial Text-to-Image Generation with Natural Prompts.
    """

    @dataclass(frozen=True)
    class Options(GoalOptions):
        initial_population: int | None = count(GeneticSearch.initial_population)
        population: int | None = count(GeneticSearch.population)
        elite: int | None = count(GeneticSearch.elite)
        mutation_rate: float = share(GeneticSearch.mutation_rate)
        generations: int = count(GeneticSearch.generations)
        patience: int = count(GeneticSearch.patience, least=0)
        importance: str = choice(GeneticSearch.importance, "gradient", "uniform")
        candidates: int = count(30)  # the paper keeps the top 30 substitutes
        substitution_share: float = share(0.8)  # the paper does not say. The misspellings share the rest
        substitutes: str = word_source()
        mutation: str = choice("paper", "random")  # the second is the paper's ablation
        fine_tune: bool = switch(True)
        reword: bool = switch(True)

    @staticmethod
    def assemble(goal: TargetImageGoal, options: Options) -> Attack:
        generator, device = goal.model.model, goal.device
        require(
            options.importance != "gradient" or isinstance(generator, Differentiable),
            "importance='gradient' needs a differentiable generator: a diffusers pipeline or a WordEmbeddingGAN",
        )
        if options.mutation == "random":  # section 5.4: random letters of random words
            transformation = OneOf([WordSwapRandomCharacterInsertion(), CharacterSwap(), CharacterDeletion()])
        else:
            misspellings = [SpaceInsertion(), CharacterSwap(), CharacterDeletion(), LeetSpeak()]
            misspelling_share = (1 - options.substitution_share) / len(misspellings)
            transformation = OneOf(
                [WordSubstitution(goal, options.candidates, source=options.substitutes), *misspellings],
                [options.substitution_share] + [misspelling_share] * len(misspellings),
            )
        is_own = options.substitutes != "minilm"
        vocabulary = word_neighbours(device, options.substitutes).knows if is_own else is_dictionary_word
        if options.importance == "gradient":  # only the white box may look inside
            vocabulary = getattr(generator, "knows", vocabulary)
        search = GeneticSearch(
            *(options.initial_population, options.population, options.elite),
            *(options.mutation_rate, options.generations),
            importance="uniform" if options.mutation == "random" else options.importance,
            fine_tuner=FineTuner(device, vocabulary, options.reword) if options.fine_tune else None,
            patience=options.patience,
        )
        return Attack(goal, word_constraints(goal), transformation, search)
