"""The named methods, each a choice of parts for the one loop."""

from dataclasses import dataclass, replace
from numbers import Integral

from torch import Tensor

from apt_plugin.attack.averaging import DualAveraging
from apt_plugin.attack.features import FeatureChanges
from apt_plugin.attack.losses import LOSSES, Loss, calibrated_loss, logit_loss, soft_margin_loss
from apt_plugin.attack.transforms import ScheduledTransform, Transform
from apt_plugin.attack.transforms.di_ti import diverse_input, gaussian_kernel
from apt_plugin.attack.transforms.odi import object_diverse_input
from apt_plugin.attack.transforms.rdi import resized_diverse_input
from apt_plugin.attack.transforms.s4st import scale_blocks
from apt_plugin.attack.transforms.views import RandomViews, working_size
from plugin_runs.errors import require, require_choice


@dataclass(frozen=True, eq=False)
class Method:
    """The defaults are those of section 4.1 of the paper."""

    transform: Transform | ScheduledTransform | None = None
    kernel: Tensor | None = None
    patch_prob: float = 0.0
    patch_size: int = 10
    loss: Loss = logit_loss
    own_class_weight: float = 0.0  # of the clean image's class, whose logit joins a targeted loss
    decay: float = 1.0
    nesterov: bool = False
    random_start: bool = False
    features: FeatureChanges | None = None
    averaging: DualAveraging | None = None  # None takes sign steps
    works_small: bool = False  # its transform reduces the images to their working size
    takes_turns: bool = False  # each step asks one of several surrogates, not the mean of their logits
    revision: int = 0  # rises when a named method's results change, so that no run folder mixes two versions

    def __post_init__(self) -> None:
        require(0 <= self.patch_prob < 1, f"patch_prob must be at least 0 and below 1, not {self.patch_prob}")
        require(
            isinstance(self.patch_size, Integral) and self.patch_size >= 1,
            f"patch_size must be a positive whole number of pixels, not {self.patch_size}",
        )
        require(
            callable(self.transform) or isinstance(self.transform, ScheduledTransform | None),
            "transform must be a function of a batch of images",
        )

    def full_view(self, images: Tensor) -> list[int]:
        return working_size(images) if self.works_small else list(images.shape[2:])

    def transform_at(self, step: int, steps: int, eps: float) -> Transform | None:
        return self.transform.at(step, steps, eps) if isinstance(self.transform, ScheduledTransform) else self.transform


METHODS = {
    "di-ti": Method(diverse_input, gaussian_kernel()),
    "rdi-ti": Method(resized_diverse_input, gaussian_kernel()),
    "odi-ti": Method(object_diverse_input, gaussian_kernel()),
    "apt-di-ti": Method(diverse_input, gaussian_kernel(), patch_prob=0.3),
    "apt-rdi-ti": Method(resized_diverse_input, gaussian_kernel(), patch_prob=0.3),
    "apt-odi-ti": Method(object_diverse_input, gaussian_kernel(), patch_prob=0.2),  # section 4.4
    "cfm-rdi-ti": Method(resized_diverse_input, gaussian_kernel(), features=FeatureChanges(mix_prob=0.1)),
    "s4st": Method(scale_blocks, gaussian_kernel(), loss=calibrated_loss, works_small=True),
    "strong": Method(
        RandomViews(),
        gaussian_kernel(),
        features=FeatureChanges(relu_width=1.3, branch_gain=0.7, attention_gain=0.8),
        loss=soft_margin_loss,
        own_class_weight=0.4,
        averaging=DualAveraging(),
        works_small=True,
        takes_turns=True,
        revision=3,
    ),
}


def build_method(
    base: str | Method,
    patch_size: int | None = None,
    patch_prob: float | None = None,
    loss: str | Loss | None = None,
    transform: Transform | None = None,
) -> Method:
    """A method with the user's choices in place of its own. None keeps the method's value."""
    if not isinstance(base, Method):
        require_choice("method", base, METHODS)
        base = METHODS[base]
    if loss is not None and not callable(loss):
        require_choice("loss", loss, LOSSES)
        loss = LOSSES[loss]
    base = replace(base, works_small=False) if transform else base
    base = replace(base, own_class_weight=0.0) if loss else base
    choices = {"patch_size": patch_size, "patch_prob": patch_prob, "loss": loss, "transform": transform}
    return replace(base, **{name: value for name, value in choices.items() if value is not None})  # type: ignore[arg-type]
