"""Which system a run tested, where it is now, and whether a run folder's word is enough to run it."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from plugin_runs.cache import cache_folder, keep_in_cache
from plugin_runs.contents import identify
from plugin_runs.errors import require
from plugin_runs.folder import fingerprint
from plugin_runs.identity import Identity
from plugin_runs.user_code import code_digest, load_object


def identity_of(part: object, spec: str | None = None) -> Identity:
    """Of a generator, a detector, a defence or a recipe. Our own generators describe themselves."""
    if spec and spec.startswith("python:"):
        return identify(part, spec.removeprefix("python:"))
    is_ours = type(part).__module__.startswith("riatig_plugin.") and hasattr(part, "identity")
    return dict(vars(part)["identity"]) if is_ours else identify(part)


def label(part: object) -> str:
    """A spec, or the name of a function."""
    return part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)


def defence_identities(names: Sequence[str]) -> dict[str, Identity]:
    """Of the user's own."""
    return {
        f"defence {number}": identity_of(load_object(name.removeprefix("python:")), name)
        for number, name in enumerate(names, 1)
        if name.startswith("python:")
    }


def locations(spec: str, run_dir: Path) -> dict[str, str]:
    """For config.json. The path from the run folder survives a move of the project, and the other one of the folder."""
    return {
        "generator_spec": absolute_spec(spec),
        "generator_from_folder": _with_path(absolute_spec(spec), lambda path: os.path.relpath(path, run_dir.resolve())),
    }


def absolute_spec(spec: str, start: Path = Path()) -> str:
    """The same generator, from any working folder."""
    return _with_path(spec, lambda path: str(path.resolve()), start)


def recorded_spec(config: Mapping[str, Any], run_dir: Path) -> str | None:
    if not (spec := config.get("generator_spec", config["settings"].get("generator"))):
        return None
    moved = absolute_spec(config.get("generator_from_folder", spec), run_dir)
    return moved if _path(moved) else absolute_spec(spec)


def note_as_run(spec: str) -> None:
    """The user has named this code themselves."""
    if mark := _mark(spec):
        keep_in_cache(mark, b"")


def require_run_before(spec: str, run_dir: Path) -> None:
    mark = _mark(spec)
    require(
        not mark or (cache_folder() / mark).exists(),
        f"{run_dir} names code that you have not run before, or that has changed since. "
        f"If you trust it, give --generator {spec}",
    )


def _mark(spec: str) -> str | None:
    """None for a generator that has no code of its own. A pipeline's folder can hold some."""
    kind, _, argument = spec.partition(":")
    if kind == "python":
        return f"run-before/{code_digest(argument)}"
    if kind != "diffusers":
        return None
    folder = _path(spec)
    code = sorted([*folder.rglob("*.py"), folder / "model_index.json"]) if folder and folder.is_dir() else []
    return f"run-before/{fingerprint([file.read_bytes().hex() for file in code if file.is_file()] or argument)}"


def _split(spec: str) -> tuple[str, str, str]:
    kind, colon, argument = spec.partition(":")
    file, second, name = argument.rpartition(":") if kind == "python" else (argument, "", "")
    return kind + colon, file, second + name


def _path(spec: str, start: Path = Path()) -> Path | None:
    kind, file, _ = _split(spec)
    path = start / Path(file).expanduser()
    return path if file and kind != "openai:" and path.exists() else None


def _with_path(spec: str, describe: Callable[[Path], str], start: Path = Path()) -> str:
    kind, _, name = _split(spec)
    return f"{kind}{describe(path)}{name}" if (path := _path(spec, start)) else spec
