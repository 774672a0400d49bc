"""The user's own cache folder. Nothing depends on being able to write to it."""

import os
from contextlib import suppress
from pathlib import Path

from plugin_runs.files import write_atomically


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riatig-apt"
    return Path(os.environ.get("RIATIG_APT_CACHE") or default)


def keep_in_cache(name: str, content: bytes) -> None:
    with suppress(OSError):
        write_atomically(cache_folder() / name, content)
