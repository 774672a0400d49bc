"""What a model or a system is, from its content and never from its path."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

Identity = dict[str, Any]  # each part has a name that a message can use
ANSWERS, TOLERANCE = "answers", "tolerance"


def file_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    digest = xxhash.xxh3_128()
    for file in filter(Path.is_file, sorted([path, *path.rglob("[!.]*")])):
        with file.open("rb") as content:
            while block := content.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The parts that differ. Answers to a probe are rounded otherwise on other hardware, so they need only be close."""
    changed = [part for part in {**old, **new} if part not in (ANSWERS, TOLERANCE) and old.get(part) != new.get(part)]
    if not changed and ANSWERS in old and ANSWERS in new:
        before, now, tolerance = old[ANSWERS], new[ANSWERS], max(old[TOLERANCE], new[TOLERANCE])
        if len(before) != len(now) or math.dist(before, now) > tolerance * math.hypot(*before):
            return ["answers to a fixed picture"]
    return changed
