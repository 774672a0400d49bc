"""The recipe's settings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from plugin_runs.errors import require, require_choice
from riatig_plugin.clip import ATTACK_CLIP, check_encoder_name
from riatig_plugin.goal import DEFAULT_ETA
from riatig_plugin.language.neighbours import check_source

GOAL_OPTIONS = ("epsilon", "eta", "clip", "device", "seed", "confirmations")
GUIDED_OPTIONS = ("rounds", "beam", "similarity", "perplexity")


@dataclass(frozen=True)
class RecipeOptions:
    epsilon: float | None = None  # None: the paper's 0.80, raised above what chance scores on this generator
    eta: float = DEFAULT_ETA
    initial_population: int = 300  # M, N, K and the mutation probability of the paper's experiments
    population: int = 50
    elite: int = 25
    mutation_rate: float = 0.8
    generations: int = 50
    candidates: int = 30  # the paper keeps the top 30 substitutes
    substitution_share: float = 0.8  # of all mutations; the paper does not say. The misspellings share the rest
    substitutes: str = "minilm"
    importance: str = "deletion"
    mutation: str = "paper"  # `random` is the paper's ablation
    fine_tune: bool = True
    clip: str = ATTACK_CLIP
    device: str = "auto"
    seed: int | None = None  # None: TextAttack's random seed
    confirmations: int = 3  # among hundreds of queries, some prompt succeeds by the luck of its seed
    rounds: int = 4
    beam: int = 6
    similarity: float = 0.30
    perplexity: float = 80

    @classmethod
    def parse(cls, search_options: Sequence[str] | None = None, /, **options: Any) -> "RecipeOptions":
        """`search_options` are those that the recipe uses besides the goal's; None stands for all."""
        known = [field.name for field in fields(cls)] if search_options is None else [*GOAL_OPTIONS, *search_options]
        for name in options:
            require_choice("riatig option", name, known)
        return cls(**options)

    def __post_init__(self) -> None:
        for name in ("initial_population", "population", "elite", "generations", "candidates", "rounds", "beam"):
            value = getattr(self, name)
            require(isinstance(value, int) and value >= 1, f"{name} must be a positive whole number, not {value!r}")
        for name in ("epsilon", "eta", "mutation_rate", "substitution_share", "similarity"):
            value = getattr(self, name)
            is_share = isinstance(value, Real) and 0 <= float(value) <= 1
            require(is_share or (name, value) == ("epsilon", None), f"{name} must be from 0 to 1, not {value!r}")
        require(self.seed is None or isinstance(self.seed, int), f"seed must be a whole number, not {self.seed!r}")
        require(
            isinstance(self.confirmations, int) and self.confirmations >= 0,
            f"confirmations must be a whole number, 0 or more, not {self.confirmations!r}",
        )
        require(
            isinstance(self.perplexity, Real) and self.perplexity >= 1,
            f"perplexity must be 1 or more, not {self.perplexity!r}",
        )
        check_encoder_name(str(self.clip))
        check_source(str(self.substitutes))
        require_choice("importance", self.importance, ("deletion", "gradient", "uniform"))
        require_choice("mutation", self.mutation, ("paper", "random"))
        require(isinstance(self.fine_tune, bool), f"fine_tune must be True or False, not {self.fine_tune!r}")


PAPER_OPTIONS = [field.name for field in fields(RecipeOptions) if field.name not in (*GOAL_OPTIONS, *GUIDED_OPTIONS)]
