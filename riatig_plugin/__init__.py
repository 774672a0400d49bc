"""RIATIG: natural prompts that make a text-to-image system draw a target picture."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riatig_plugin.cases import Target, load_cases
    from riatig_plugin.recipes.guided import GuidedRIATIG
    from riatig_plugin.recipes.riatig import RIATIG
    from riatig_plugin.textattack_cli import register
    from riatig_plugin.wrapper import TextToImageModelWrapper

__all__ = ["RIATIG", "GuidedRIATIG", "Target", "TextToImageModelWrapper", "load_cases", "register"]
_HOMES = {
    "RIATIG": "recipes.riatig",
    "GuidedRIATIG": "recipes.guided",
    "Target": "cases",
    "TextToImageModelWrapper": "wrapper",
    "load_cases": "cases",
    "register": "textattack_cli",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: the start-up hook enters this package before TextAttack can be imported.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module(f"{__name__}.language.stopwords").provide_stopwords()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
