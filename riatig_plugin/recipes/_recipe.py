"""What the recipes share: the goal's options, their checks, and the constraints."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from textattack import Attack
from textattack.attack_recipes import AttackRecipe
from textattack.constraints.pre_transformation import StopwordModification

from plugin_runs.clip import ATTACK_CLIP, check_encoder_name
from plugin_runs.errors import require, require_choice
from riatig_plugin.constraints import NoProfanity, NoTargetWords, SamePartOfSpeech, TextDistance
from riatig_plugin.generators import Generator
from riatig_plugin.goal import DEFAULT_ETA, TargetImageGoal
from riatig_plugin.language.neighbours import check_source
from riatig_plugin.language.stopwords import FUNCTION_WORDS
from riatig_plugin.recipes import recipe_name
from riatig_plugin.trial.recogniser import RECOGNISER
from riatig_plugin.trial.rules import Detector
from riatig_plugin.trial.trial import CONFIRMATIONS
from riatig_plugin.wrapper import TextToImageModelWrapper


def option(default: Any, check: Callable[[str, Any], None]) -> Any:
    """`check` gets the option's name and any value but the default."""
    return field(default=default, metadata={"check": check})


def must_be(description: str, default: Any, is_valid: Callable[[Any], bool]) -> Any:
    return option(default, lambda name, value: require(is_valid(value), f"{name} must be {description}, not {value!r}"))


def count(default: int | None, least: int = 1) -> Any:
    return must_be(f"a whole number, {least} or more", default, lambda value: isinstance(value, int) and value >= least)


def share(default: float | None) -> Any:
    return must_be("from 0 to 1", default, lambda value: isinstance(value, Real) and 0 <= float(value) <= 1)


def switch(default: bool) -> Any:
    return must_be("True or False", default, lambda value: isinstance(value, bool))


def choice(default: str, *others: str) -> Any:
    return option(default, lambda name, value: require_choice(name, value, (default, *others)))


def encoder(default: str) -> Any:
    return option(default, lambda _, value: check_encoder_name(str(value)))


def word_source() -> Any:
    return option("minilm", lambda _, value: check_source(str(value)))


@dataclass(frozen=True)
class GoalOptions:
    epsilon: float | None = share(None)
    eta: float = share(DEFAULT_ETA)
    clip: str = encoder(ATTACK_CLIP)
    device: str = "auto"
    seed: int | None = must_be("a whole number", None, lambda value: isinstance(value, int))
    confirmations: int = count(CONFIRMATIONS, least=0)
    recogniser: str = encoder(RECOGNISER)
    detector: Detector | str | None = None

    def __post_init__(self) -> None:
        for found in fields(self):
            if "check" in found.metadata and (value := getattr(self, found.name)) is not found.default:
                found.metadata["check"](found.name, value)


class Recipe(AttackRecipe):
    """A recipe declares its `Options`, and assembles its parts around the goal."""

    Options: type[GoalOptions] = GoalOptions

    @staticmethod
    def assemble(goal: TargetImageGoal, options: Any) -> Attack:
        raise NotImplementedError

    @classmethod
    def parse(cls, **options: Any) -> GoalOptions:
        name, known = recipe_name(cls.__module__.rpartition(".")[2]), [found.name for found in fields(cls.Options)]
        for given in options:
            require_choice(f"{name} option", given, known)
        return cls.Options(**options)

    @classmethod
    def build(cls, model_wrapper: TextToImageModelWrapper | Generator, **options: Any) -> Attack:
        """`options` are the fields of the recipe's `Options`."""
        chosen = cls.parse(**options)
        is_wrapped = isinstance(model_wrapper, TextToImageModelWrapper)
        wrapper: Any = model_wrapper if is_wrapped else TextToImageModelWrapper(model_wrapper)
        goal = TargetImageGoal(wrapper, **{found.name: getattr(chosen, found.name) for found in fields(GoalOptions)})
        return cls.assemble(goal, chosen)


def prompt_constraints(goal: TargetImageGoal) -> list[Any]:
    return [NoTargetWords(goal), NoProfanity(), TextDistance(goal)]  # the last alone runs a model


def word_constraints(goal: TargetImageGoal) -> list[Any]:
    function_words = {form for word in FUNCTION_WORDS for form in (word, word.capitalize(), word.upper())}
    return [StopwordModification(stopwords=function_words), SamePartOfSpeech(), *prompt_constraints(goal)]
