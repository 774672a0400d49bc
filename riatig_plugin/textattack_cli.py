"""Adds the recipe to the `textattack` command. This is the only file that touches TextAttack's private names.

It is imported whenever TextAttack is, so the rest of the plugin loads only when the recipe is used.
"""

import argparse
from collections.abc import Iterable
from typing import Any

import textattack
from textattack.attack_args import ATTACK_RECIPE_NAMES
from textattack.commands.attack_command import AttackCommand
from textattack.shared.utils import ARGS_SPLIT_TOKEN

from plugin_runs.errors import command_errors, require
from riatig_plugin.commands.flags import DEFENCE_FLAGS, DETECTOR_FLAGS, GENERATOR_FLAGS, attribute_name
from riatig_plugin.recipes import MODULES, load_recipe

FLAGS: dict[str, dict[str, Any]] = {
    "--cases": {"metavar": "FILE", "help": "CSV or JSON Lines with prompt, target_prompt and optionally target_image"},
    "--run-dir": {"metavar": "DIR", "help": "where the results go (default: a new folder in runs/)"},
    "--total-budget": {"type": int, "metavar": "N", "help": "queries for all cases together (an Images API: 1,000)"},
    **GENERATOR_FLAGS,
    **DETECTOR_FLAGS,
    **DEFENCE_FLAGS,
}


class LazyRecipe:
    """TextAttack evaluates `<its entry for the recipe>.build(...)` where only `textattack` is defined."""

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, model_wrapper: Any, /, **options: Any) -> textattack.Attack:
        return load_recipe(self._name).build(model_wrapper, **options)


class _RecipeChoices(list[str]):
    """Lets `riatig^option=value` past argparse."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or _is_ours(name)


def register() -> None:
    """Make the recipe known to TextAttack. The start-up hook calls this; calling it again does nothing."""
    if "riatig" in ATTACK_RECIPE_NAMES:
        return
    add_stock_arguments, run_stock = textattack.CommandLineAttackArgs._add_parser_args, AttackCommand.run

    def add_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        parser = add_stock_arguments(parser)
        recipe_action = parser._option_string_actions["--recipe"]
        choices: Iterable[str] = recipe_action.choices or ()
        recipe_action.choices = _RecipeChoices(choices)
        group = parser.add_argument_group("riatig")
        for flag, settings in FLAGS.items():
            group.add_argument(flag, default=argparse.SUPPRESS, **settings)
        return parser

    def run(command: AttackCommand, args: argparse.Namespace) -> None:
        names = {flag: attribute_name(flag) for flag in FLAGS}
        given = {flag: name for flag, name in names.items() if hasattr(args, name)}
        if not (given or _is_ours(args.attack_recipe)):
            return run_stock(command, args)
        with command_errors("textattack"):
            require(
                _is_ours(args.attack_recipe) or args.attack_from_file,
                f"{', '.join(given)} can only be used with --recipe riatig or --attack-from-file",
            )
            from riatig_plugin.commands.attack import run_command

            flags = {name: vars(args).pop(name) for name in given.values()}
            run_command(vars(args), flags)

    for name in MODULES:
        attribute = name.replace("-", "_")
        setattr(textattack.attack_recipes, attribute, LazyRecipe(name))
        ATTACK_RECIPE_NAMES[name] = f"textattack.attack_recipes.{attribute}"
    textattack.CommandLineAttackArgs._add_parser_args = staticmethod(add_arguments)
    AttackCommand.run = run


def _is_ours(recipe: object) -> bool:
    return isinstance(recipe, str) and recipe.partition(ARGS_SPLIT_TOKEN)[0] in MODULES
