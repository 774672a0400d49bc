"""The settings of a run. This module imports nothing heavy, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from apt_plugin.models.hints import check_normalization
from plugin_runs.errors import require

if TYPE_CHECKING:
    from apt_plugin.models.named import Model

SURROGATE = "resnet50.tv_in1k"  # the paper's
TRIO = (SURROGATE, "deit_small_patch16_224.fb_in1k", "clip:ViT-B-32-quickgelu/openai")
FIVE_CNNS = (
    "densenet121.tv_in1k",
    "vgg16.tv_in1k",
    "inception_v3.tv_in1k",
    "mobilenetv2_100.ra_in1k",
    "inception_resnet_v2.tf_in1k",
)
PAPER_SIZE, MAX_SIZE = 299, 4096


def check_eps(eps: float) -> None:
    require(
        eps in range(1, 256),
        f"eps must be a whole number of 8-bit levels from 1 to 255, such as 16 or 16/255, not {float(eps):g}",
    )


def check_size(size: int | None) -> None:
    require(size is None or 1 <= size <= MAX_SIZE, f"the size must be from 1 to {MAX_SIZE} pixels, not {size}")


@dataclass(frozen=True)
class RunOptions:
    """The defaults are the paper's budget, with our method and surrogates. `eps` and `step_size` are 8-bit levels."""

    data: str | Path | None = None
    surrogates: Sequence[Model] = TRIO
    victims: Sequence[Model] = FIVE_CNNS
    method: str = "strong"
    patch_prob: float | None = None
    eps: int = 16
    step_size: float = 2
    steps: int = 300
    size: int | None = None  # 299, or less if no picture is that large
    limit: int | None = None
    offset: int = 0
    batch_size: int = 8
    seed: int = 0
    precision: str = "auto"
    device: str = "auto"
    target: int | str | None = None
    classes: str | Path | Sequence[str] | None = None  # their names in the models' order, or a file of them
    mean: Sequence[float] | None = None  # of the models that are files
    std: Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_eps(self.eps)
        check_size(self.size)
        require(
            0 < self.step_size <= 255, f"the step size must be above 0 and at most 255 levels, not {self.step_size}"
        )
        for models in (self.surrogates, self.victims):
            require(
                isinstance(models, list | tuple), f"surrogates and victims are lists, not a {type(models).__name__}"
            )
        check_normalization(self.mean, self.std, [*self.surrogates, *self.victims])
        require(self.surrogates, "the list of surrogates is empty")
        require(self.batch_size >= 1, f"the batch size must be 1 or more, not {self.batch_size}")
        require(self.steps >= 1, f"the number of steps must be 1 or more, not {self.steps}")
