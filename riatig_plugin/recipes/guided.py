"""Our attack: the paper's goal and constraints, with a search that spends local work in place of queries."""

from dataclasses import dataclass
from numbers import Real

from textattack import Attack

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.recipes._recipe import GoalOptions, Recipe, count, must_be, prompt_constraints, share, switch
from riatig_plugin.search.guided import GuidedSearch
from riatig_plugin.transformations.captions import CaptionEdits


class GuidedRIATIG(Recipe):
    """Grammatical captions, screened with the attack's own models, and confirmed on other seeds."""

    @dataclass(frozen=True)
    class Options(GoalOptions):
        rounds: int = count(GuidedSearch.rounds)
        beam: int = count(GuidedSearch.beam)
        similarity: float = share(GuidedSearch.similarity)
        perplexity: float = must_be(
            "1 or more", GuidedSearch.perplexity, lambda v: isinstance(v, Real) and float(v) >= 1
        )
        patience: int = count(GuidedSearch.patience, least=0)
        describes: bool = switch(GuidedSearch.describes)

    @staticmethod
    def assemble(goal: TargetImageGoal, options: Options) -> Attack:
        search = GuidedSearch(
            options.rounds, options.beam, options.similarity, options.perplexity, options.patience, options.describes
        )
        return Attack(goal, prompt_constraints(goal), CaptionEdits(goal), search)
