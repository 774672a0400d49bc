"""RIATIG: natural prompts that make a text-to-image system draw a target picture."""

from importlib import import_module
from typing import Any

import lazy_loader

# The start-up hook enters this package before TextAttack can be imported. The names are in __init__.pyi.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        import_module(f"{__name__}.language.stopwords").provide_stopwords()
    return _load(name)
