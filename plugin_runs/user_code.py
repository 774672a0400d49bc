"""Load the object that a `python:FILE:NAME` spec names."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from plugin_runs.errors import loading, require


def load_object(file_and_name: str) -> Any:
    file, _, name = file_and_name.rpartition(":")
    require(file and name, f"write python:FILE:NAME, not python:{file_and_name}")
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"no such file: {file}")
    module_name = "user_code_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    with loading(file):
        spec = importlib.util.spec_from_file_location(module_name, path)
        require(spec, f"{file} is not a Python file")
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # the file may import its neighbours
        spec.loader.exec_module(module)
    require(hasattr(module, name), f"{file} defines no {name!r}")
    return getattr(module, name)
