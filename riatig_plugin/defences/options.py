"""Which defences to use, and the clean captions that set their thresholds."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from plugin_runs.errors import require
from riatig_plugin.defences.scorers import BUILT_IN, check_names
from riatig_plugin.language.caption_files import read_captions

FEWEST_CLEAN = 20


@dataclass(frozen=True)
class DefenceOptions:
    """No `names` stands for every built-in defence. `captions` is a file of clean prompts."""

    names: Sequence[str]
    captions: str | Path | None
    false_positive_rate: float = 0.05
    clean_count: int = 200  # to set the thresholds, and as many again to test them

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", list(dict.fromkeys(self.names or BUILT_IN)))
        check_names(self.names)
        require(self.captions, "defences need --captions: a file of clean prompts, one per line, to set thresholds on")
        require(
            0 <= self.false_positive_rate < 1,
            f"the false-positive rate must be from 0 to below 1, such as 0.05, not {self.false_positive_rate}",
        )
        require(self.clean_count >= FEWEST_CLEAN, f"thresholds need at least {FEWEST_CLEAN} clean captions")

    def clean_captions(self, targets: Sequence[str]) -> tuple[list[str], list[str]]:
        """Two separate samples: one to set the thresholds, and one to test them."""
        banned = {target.casefold() for target in targets}
        clean = [text for text in read_captions(self.captions or "", 2 * FEWEST_CLEAN) if text.casefold() not in banned]
        sample = random.Random(0).sample(clean, min(len(clean), 2 * self.clean_count))
        return sample[::2], sample[1::2]
