"""The named methods, each a choice of parts for the one loop."""

from dataclasses import dataclass, replace
from numbers import Integral

from torch import Tensor

from apt_plugin.losses import LOSSES, Loss, logit_loss
from apt_plugin.transforms import Transform
from apt_plugin.transforms.di_ti import diverse_input, gaussian_kernel
from apt_plugin.transforms.odi import object_diverse_input
from apt_plugin.transforms.rdi import resized_diverse_input
from plugin_runs.errors import require, require_choice


@dataclass(frozen=True, eq=False)
class Method:
    """The defaults are those of section 4.1 of the paper."""

    transform: Transform | None = None
    kernel: Tensor | None = None
    patch_prob: float = 0.0
    patch_size: int = 10
    loss: Loss = logit_loss
    decay: float = 1.0
    nesterov: bool = False
    random_start: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.patch_prob < 1, f"patch_prob must be at least 0 and below 1, not {self.patch_prob}")
        require(
            isinstance(self.patch_size, Integral) and self.patch_size >= 1,
            f"patch_size must be a positive whole number of pixels, not {self.patch_size}",
        )
        require(self.transform is None or callable(self.transform), "transform must be a function of a batch of images")


METHODS = {
    "di-ti": Method(diverse_input, gaussian_kernel()),
    "rdi-ti": Method(resized_diverse_input, gaussian_kernel()),
    "odi-ti": Method(object_diverse_input, gaussian_kernel()),
    "apt-di-ti": Method(diverse_input, gaussian_kernel(), patch_prob=0.3),
    "apt-rdi-ti": Method(resized_diverse_input, gaussian_kernel(), patch_prob=0.3),
    "apt-odi-ti": Method(object_diverse_input, gaussian_kernel(), patch_prob=0.2),  # section 4.4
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
    choices = {"patch_size": patch_size, "patch_prob": patch_prob, "loss": loss, "transform": transform}
    return replace(base, **{name: value for name, value in choices.items() if value is not None})  # type: ignore[arg-type]
