"""Started by riatig_apt.pth in every Python process: registers the recipe once TextAttack is imported.

TextAttack has no plugin mechanism. This module imports only what Python has already loaded.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class TextAttackFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "textattack":
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                _call("language.stopwords", "provide_stopwords")
                _execute_quietly(execute, module)
                _call("textattack_cli", "register")

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def _execute_quietly(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    """TextAttack's first import would report each NLTK download that fails, and jieba's old escapes."""
    import io
    import warnings
    from functools import partial
    from unittest.mock import patch

    import nltk

    warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*\bjieba\b")
    ours = warnings.filters[0]  # `catch_warnings` would also undo the filters that the libraries add
    try:
        with patch.object(nltk, "download", partial(nltk.download, print_error_to=io.StringIO())):
            execute(module)
    finally:
        warnings.filters = [found for found in warnings.filters if found is not ours]


def _call(module: str, function: str) -> None:
    """A fault in the plugin must not take TextAttack down with it."""
    try:
        getattr(__import__(f"riatig_plugin.{module}", fromlist=[function]), function)()
    except Exception as error:
        print(f"riatig-apt: the riatig recipe may be unavailable: {error!r}", file=sys.stderr)


def install() -> None:
    is_installed = any(isinstance(finder, TextAttackFinder) for finder in sys.meta_path)
    if not is_installed and os.environ.get("RIATIG_APT_HOOK") != "0":
        sys.meta_path.insert(0, TextAttackFinder())
