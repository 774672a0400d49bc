"""The parts of a model's name: `MODEL@size=PX@jpeg=75`. This module imports nothing heavy."""

import re
from pathlib import Path

from apt_plugin.models.hints import FILE_KINDS, FILTERS
from plugin_runs.errors import require, require_choice
from plugin_runs.user_code import check_spec


def split_size(name: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.+)@size=([1-9][0-9]{0,3})", name)
    return (match[1], int(match[2])) if match else (name, None)


def split_defence(name: str) -> tuple[str, tuple[str, int] | None]:
    match = re.fullmatch(r"(.+)@([a-z]+)(?:=([0-9]+))?", name)
    if not match or split_size(name)[1]:
        return name, None
    model, defence, value = match.groups()
    require_choice("defence", defence, FILTERS)
    return model, (defence, int(value) if value else FILTERS[defence])


def bare_name(name: str) -> str:
    """Without its size and its defence."""
    return split_size(split_defence(name)[0])[0]


def split_file(spec: str) -> tuple[str, str, Path]:
    """The kind, the architecture and the file of `timm:ARCH:CHECKPOINT`, `onnx:FILE` or `export:FILE`."""
    kind, _, rest = spec.partition(":")
    architecture, _, file = rest.partition(":") if kind == "timm" else ("", "", rest)
    require(file, f"write timm:ARCH:CHECKPOINT, onnx:FILE or export:FILE.pt2, not {spec}")
    require(Path(file).expanduser().is_file(), f"no such file: {file}")
    return kind, architecture, Path(file).expanduser()


def check_name(name: str) -> None:
    """Its form, and the file that it names."""
    if (source := bare_name(name)).startswith(FILE_KINDS):
        split_file(source)
    check_spec(source)
