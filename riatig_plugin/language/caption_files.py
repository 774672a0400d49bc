"""Other people's captions: distractors for the judge, and clean traffic for defences."""

from pathlib import Path

from plugin_runs.errors import loading, require
from plugin_runs.tables import MAX_ROWS, read_text
from riatig_plugin.language.limits import MAX_PROMPT_CHARACTERS


def read_captions(path: str | Path, at_least: int) -> list[str]:
    """One caption per line."""
    with loading(f"{path} as UTF-8 text"):
        lines = read_text(Path(path)).splitlines()
    for number, line in enumerate(lines, 1):
        require(
            len(line) <= MAX_PROMPT_CHARACTERS,
            f"{path}, line {number}: the limit is {MAX_PROMPT_CHARACTERS} characters",
        )
    captions = list(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))
    require(
        at_least <= len(captions) <= MAX_ROWS,
        f"{path} has {len(captions):,} different captions, one per line; it needs {at_least} to {MAX_ROWS:,}",
    )
    return captions
