"""What the goal function knows about one prompt, and about one case."""

import time
from dataclasses import dataclass, field
from typing import Any

from PIL import Image
from textattack.goal_function_results import GoalFunctionResult
from textattack.shared.utils import color_text


@dataclass(frozen=True)
class Outcome:
    """One prompt's picture and scores. `image_similarity` is None if there is no picture."""

    image_similarity: float | None
    text_distance: float
    target_words: int
    success: bool = False
    score: float = -100.0
    image: Image.Image | None = None  # kept only for successes and new best prompts, to bound memory
    weakest: "Outcome | None" = None  # of a success, on any of the seeds that confirmed it


@dataclass
class CaseLog:
    """Shared by all the results of a case."""

    seed: int
    target_image: Image.Image | None = None
    threshold: float | None = None
    refusals: int = 0
    cut_prompts: int = 0
    queries_to_success: int | None = None
    stop_reason: str | None = None
    progress: list[tuple[int, float]] = field(default_factory=list)  # queries and similarity at each new best
    adversarial_set: list[dict[str, Any]] = field(default_factory=list)
    started: float = field(default_factory=time.perf_counter)


class TextToImageResult(GoalFunctionResult):
    raw_output: Outcome
    case: CaseLog

    def get_text_color_input(self) -> str:
        return "red"

    def get_text_color_perturbed(self) -> str:
        return "blue"

    def get_colored_output(self, color_method: str | None = None) -> str:
        similarity = self.raw_output.image_similarity
        text = "no picture" if similarity is None else f"similarity {similarity:.2f}"
        return color_text(text, "green" if self.raw_output.success else "red", color_method)
