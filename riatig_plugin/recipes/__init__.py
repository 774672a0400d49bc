"""One file for each recipe, which is named after it. Importing this package loads none of them."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from riatig_plugin.recipes._recipe import Recipe


def recipe_name(module: str) -> str:
    return module if module == "riatig" else f"riatig-{module.replace('_', '-')}"


MODULES = {recipe_name(found.name): found.name for found in iter_modules(__path__) if not found.name.startswith("_")}


def load_recipe(name: str) -> type[Recipe]:
    module = import_module(f"{__name__}.{MODULES[name]}")
    (recipe,) = (
        found for found in vars(module).values() if hasattr(found, "assemble") and found.__module__ == module.__name__
    )
    return recipe
