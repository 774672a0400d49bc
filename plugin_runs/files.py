"""Writes that survive an interrupt, a kill or a full disk."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from plugin_runs.errors import loading


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """`durable` waits for the disk, so that the file also survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        _write(partial, "wb", content, durable)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_png(path: Path, image: Image.Image, durable: bool = True) -> None:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None)
    write_atomically(path, buffer.getvalue(), durable)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


def read_lines(path: Path) -> list[dict[str, Any]]:
    """A JSON Lines file, without a torn last line."""
    if not path.exists():
        return []
    *complete_lines, _torn = path.read_bytes().split(b"\n")
    with loading(str(path)):
        return [json.loads(line) for line in complete_lines if line.strip()]


def write_lines(path: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, b"".join(map(_json_line, entries)))


def append_line(path: Path, entry: Mapping[str, Any], durable: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if file.tell() and file.seek(-1, os.SEEK_END) >= 0 and file.read() != b"\n":
            file.truncate(path.read_bytes().rfind(b"\n") + 1)  # a torn line would swallow this one
    _write(path, "ab", _json_line(entry), durable)


def _write(path: Path, mode: str, content: bytes, durable: bool) -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        if durable:
            os.fsync(file.fileno())


def _json_line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry, allow_nan=False).encode() + b"\n"
