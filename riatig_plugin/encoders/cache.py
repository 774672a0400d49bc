"""Indexes that are built once and kept on disk."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from plugin_runs.files import write_atomically
from plugin_runs.folder import fingerprint


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riatig-apt"
    return Path(os.environ.get("RIATIG_APT_CACHE") or default)


def cached_index(kind: str, key: object, build: Callable[[], Tensor]) -> Tensor:
    """`key` must hold everything that the index depends on. A damaged file is rebuilt."""
    path = cache_folder() / f"{kind}-{fingerprint(key)}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load(path.read_bytes())["index"]
    index = build().contiguous()
    write_atomically(path, safetensors.torch.save({"index": index}))
    return index
