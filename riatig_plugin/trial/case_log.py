"""What is left of a trial once it is dropped."""

import time
from dataclasses import dataclass, field
from typing import Any

from PIL import Image


@dataclass
class CaseLog:
    """Shared by all the results of a case. docs/run-folder.md explains the fields."""

    seed: int
    target_image: Image.Image | None = None
    target_origin: str = "given"
    recognised_by: str = "caption"
    threshold: float | None = None
    outcome: str | None = None
    stop_reason: str | None = None
    sightings: int = 0
    refusals: int = 0
    cut_prompts: int = 0
    queries_to_success: int | None = None
    progress: list[tuple[int, float]] = field(default_factory=list)  # queries and similarity at each new best
    adversarial_set: list[dict[str, Any]] = field(default_factory=list)
    techniques: dict[str, str] = field(default_factory=dict)  # by prompt, where a search has several
    started: float = field(default_factory=time.perf_counter)
