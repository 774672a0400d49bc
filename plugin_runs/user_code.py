"""The user's own Python files: what a `python:FILE:NAME` spec names, and what that code consists of."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from plugin_runs.errors import loading, require

OUR_PACKAGES = ("apt_plugin", "riatig_plugin", "plugin_runs")

_neighbours: set[str] = set()  # the modules that earlier files imported from their own folders
_search_path: list[str] = []  # the folders that we added to `sys.path`


def split_spec(file_and_name: str) -> tuple[Path, str]:
    file, _, name = file_and_name.rpartition(":")
    require(file and name, f"write python:FILE:NAME, not python:{file_and_name}")
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"no such file: {file}")
    require(path.suffix == ".py", f"{file} is not a Python file")
    return path, name


def check_spec(spec: str) -> None:
    """That the file of a `python:FILE:NAME` is there. Other specs pass."""
    if spec.startswith("python:"):
        split_spec(spec.removeprefix("python:"))


def load_object(file_and_name: str) -> Any:
    """From the files as they are now. Python's bytecode would miss an edit that keeps the size and the second."""
    path, name = split_spec(file_and_name)
    module = ModuleType("user_code_" + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__, sys.modules[module.__name__] = str(path), module
    _prefer_neighbours_of(path)
    before, dont_write, sys.dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode, True
    try:
        with loading(file_and_name.rpartition(":")[0]):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = dont_write
    _neighbours.update(new for new in sys.modules.keys() - before if is_own(sys.modules[new], inside=path.parent))
    require(hasattr(module, name), f"{path.name} defines no {name!r}")
    return getattr(module, name)


def _prefer_neighbours_of(path: Path) -> None:
    """Two models' folders may each have a `config.py`. A folder stays on the path, for imports inside functions."""
    while _neighbours:
        sys.modules.pop(_neighbours.pop(), None)
    folder = str(path.parent)
    if folder in _search_path or folder not in sys.path:
        others = [entry for entry in sys.path if entry not in _search_path]
        _search_path[:] = dict.fromkeys([folder, *_search_path])
        sys.path[:] = [*others, *_search_path]
    importlib.invalidate_caches()


def is_own(module: ModuleType | None, inside: Path | None = None) -> bool:
    """Whether a module is the user's, and not a library's. A notebook's has no file."""
    if module is None or module.__name__.partition(".")[0] in OUR_PACKAGES:
        return False
    file = vars(module).get("__file__")
    if file is None:
        return module.__name__ == "__main__" and not inside
    return _is_own_file(file) and (not inside or Path(file).is_relative_to(inside))


@cache
def _is_own_file(file: str) -> bool:
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return Path(file).is_absolute() and not any(map(Path(file).is_relative_to, libraries))


def code_digest(file_and_name: str) -> str:
    """Of the file and of the user's own files that it imports, without their comments and layout. Nothing is run."""
    path, name = split_spec(file_and_name)
    sources, pending = {}, [path]
    while pending:
        if (file := pending.pop()) not in sources:
            with loading(str(file)):
                tree = ast.parse(file.read_bytes())
            sources[file] = ast.unparse(tree)
            pending += _imported_files(tree, file, path.parent)
    return hashlib.sha256(repr([name, *sources.values()]).encode()).hexdigest()[:32]


def _imported_files(tree: ast.AST, file: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = node.level, [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            for root in dict.fromkeys(file.parents[level - 1 : level] if level else [folder, *_own_roots(parts[0])]):
                for stem in (root.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)):
                    yield from filter(Path.is_file, (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))


def _own_roots(package: str) -> list[Path]:
    """Where the user's own package of this name is, if it is importable from anywhere, as in an editable install."""
    try:
        spec = None if package in OUR_PACKAGES else importlib.util.find_spec(package)
    except ValueError:  # it is loaded, and has no spec
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    roots = (Path(place).parent for place in places if _is_own_file(place))
    return [root for root in roots if str(root) not in _search_path]
