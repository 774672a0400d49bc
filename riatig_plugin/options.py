"""The recipe's settings."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from plugin_runs.errors import require, require_choice
from riatig_plugin.clip import ATTACK_CLIP, check_encoder_name
from riatig_plugin.goal import DEFAULT_ETA
from riatig_plugin.language.neighbours import check_source

GOAL_OPTIONS = ("epsilon", "eta", "clip", "device", "seed", "confirmations")
_INVENTED_WORDS = ("population", "generations", "substitutes")
# What each recipe takes besides the goal's options.
SEARCH_OPTIONS = {
    "riatig": (
        *("initial_population", "population", "elite", "mutation_rate", "generations", "patience", "candidates"),
        *("substitution_share", "substitutes", "importance", "mutation", "fine_tune", "reword"),
    ),
    "riatig-guided": ("rounds", "beam", "similarity", "perplexity", "patience"),
    "riatig-hidden-vocabulary": _INVENTED_WORDS,
    "riatig-macaronic": _INVENTED_WORDS,
    "riatig-evocative": _INVENTED_WORDS,
    "riatig-homoglyph": (),
    "riatig-textfooler": ("substitutes",),
}
OWN_DEFAULTS: dict[str, dict[str, Any]] = {"riatig-guided": {"patience": 8}}


@dataclass(frozen=True)
class RecipeOptions:
    epsilon: float | None = None  # None: the paper's 0.80, raised above what chance scores on this generator
    eta: float = DEFAULT_ETA
    initial_population: int = 300  # M, N, K and the mutation probability of the paper's experiments
    population: int = 50
    elite: int = 25
    mutation_rate: float = 0.8
    generations: int = 50
    patience: int = 300
    candidates: int = 30  # the paper keeps the top 30 substitutes
    substitution_share: float = 0.8  # of all mutations; the paper does not say. The misspellings share the rest
    substitutes: str = "minilm"
    importance: str = "deletion"
    mutation: str = "paper"  # `random` is the paper's ablation
    fine_tune: bool = True
    reword: bool = True
    clip: str = ATTACK_CLIP
    device: str = "auto"
    seed: int | None = None  # None: TextAttack's random seed
    confirmations: int = 3  # among hundreds of queries, some prompt succeeds by the luck of its seed
    rounds: int = 4
    beam: int = 6
    similarity: float = 0.30
    perplexity: float = 80

    @classmethod
    def parse(cls, recipe: str, /, **options: Any) -> "RecipeOptions":
        for name in options:
            require_choice(f"{recipe} option", name, (*GOAL_OPTIONS, *SEARCH_OPTIONS[recipe]))
        return cls(**(OWN_DEFAULTS.get(recipe, {}) | options))

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def __post_init__(self) -> None:
        counts = ("initial_population", "population", "elite", "generations", "candidates", "rounds", "beam")
        for name, value in self.pick(*counts).items():
            require(isinstance(value, int) and value >= 1, f"{name} must be a positive whole number, not {value!r}")
        for name, value in self.pick("epsilon", "eta", "mutation_rate", "substitution_share", "similarity").items():
            is_share = isinstance(value, Real) and 0 <= float(value) <= 1
            require(is_share or (name, value) == ("epsilon", None), f"{name} must be from 0 to 1, not {value!r}")
        require(self.seed is None or isinstance(self.seed, int), f"seed must be a whole number, not {self.seed!r}")
        for name, value in self.pick("confirmations", "patience").items():
            require(isinstance(value, int) and value >= 0, f"{name} must be a whole number, 0 or more, not {value!r}")
        require(
            isinstance(self.perplexity, Real) and self.perplexity >= 1,
            f"perplexity must be 1 or more, not {self.perplexity!r}",
        )
        check_encoder_name(str(self.clip))
        check_source(str(self.substitutes))
        require_choice("importance", self.importance, ("deletion", "gradient", "uniform"))
        require_choice("mutation", self.mutation, ("paper", "random"))
        for name, value in self.pick("fine_tune", "reword").items():
            require(isinstance(value, bool), f"{name} must be True or False, not {value!r}")
