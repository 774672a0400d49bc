"""Indexes that are built once and kept on disk."""

from collections.abc import Callable
from contextlib import suppress

import safetensors.torch
from torch import Tensor

from plugin_runs.cache import cache_folder, keep_in_cache
from plugin_runs.folder import fingerprint


def cached_index(kind: str, key: object, build: Callable[[], Tensor]) -> Tensor:
    """`key` must hold everything that the index depends on. A damaged file is rebuilt."""
    name = f"{kind}-{fingerprint(key)}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load((cache_folder() / name).read_bytes())["index"]
    index = build().contiguous()
    keep_in_cache(name, safetensors.torch.save({"index": index}))
    return index
