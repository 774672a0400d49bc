"""APT as a torchattacks attack."""

import inspect
from typing import Any

import torch
import torchattacks
from torch import Tensor, nn
from torchattacks.attack import Attack

from apt_plugin.attack.loop import RANGE_TOLERANCE, Budget, StepObserver, check_labels, perturb
from apt_plugin.attack.losses import Loss
from apt_plugin.attack.methods import Method, build_method
from apt_plugin.attack.transforms import Transform
from apt_plugin.models.classifier import as_module
from apt_plugin.models.readout import Readout
from apt_plugin.surrogate import Surrogate, borrowed
from plugin_runs.errors import require, require_choice
from plugin_runs.hardware import PRECISIONS
from plugin_runs.seeding import private_random_state

HOSTS = (torchattacks.BIM, torchattacks.MIFGSM, torchattacks.NIFGSM, torchattacks.DIFGSM, torchattacks.TIFGSM)
HOST_STATE = (
    "device", "attack_mode", "targeted", "normalization_used", "_normalization_applied", "_target_map_function",
    "_kth_min", "_model_training", "_batchnorm_training", "_dropout_training",
)  # fmt: skip


class APT(Attack):
    """APT, from 'Enhancing the Transferability of Targeted Attacks with Adversarial Perturbation Transform'.

    Distance measure: Linf. Unlike the paper's Algorithm 1, every step is projected.

    Arguments:
        model: a module that returns logits, or a list of them (an ensemble).
        eps, alpha: the largest perturbation and the step size, on the [0, 1] scale.
        steps: the number of steps.
        method: `di-ti`, `rdi-ti` or `odi-ti`, with or without `apt-` in front; `cfm-rdi-ti`; `s4st`; or
            `strong`, which is built for transfer and does not use `alpha`.
        patch_size, patch_prob: the patches' side in pixels, and the share restored at each step.
        precision: `auto` (bf16 where the hardware has it), `fp32` or `bf16`.
        seed: makes each call repeatable, without changing the global random state.
        loss: `logit`, `ce`, `margin`, or a function of (logits, labels) that falls as the labels' class rises.
        transform: a differentiable function of a batch, in place of the method's.
        on_step: called with each step's gradient and momentum.

    Shape:
        images: (N, C, H, W) in [0, 1], or normalized after `set_normalization_used`.
        labels: (N,), counted from 0. None stands for the model's own predictions.
        output: like `images`.

    Example:
        >>> attack = APT(model, eps=16/255, alpha=2/255, steps=300)
        >>> attack.set_mode_targeted_by_label()
        >>> adversarial = attack(images, targets)
    """

    def __init__(
        self,
        model: nn.Module | list[nn.Module],
        eps: float = 16 / 255,
        alpha: float = 2 / 255,
        steps: int = 300,
        method: str | Method = "apt-di-ti",
        patch_size: int | None = None,
        patch_prob: float | None = None,
        precision: str = "auto",
        seed: int | None = None,
        *,
        loss: str | Loss | None = None,
        transform: Transform | None = None,
        on_step: StepObserver | None = None,
    ) -> None:
        super().__init__("APT", as_module(model))
        self.eps, self.alpha, self.steps = eps, alpha, steps
        self.method, self.patch_size, self.patch_prob = method, patch_size, patch_prob
        self.precision, self.seed = precision, seed
        self.loss, self.transform, self.on_step = loss, transform, on_step
        self.supported_mode = ["default", "targeted"]
        self._settings()

    @classmethod
    def from_attack(
        cls,
        attack: Attack,
        patch_prob: float = 0.3,
        loss: str | Loss = "logit",
        precision: str = "auto",
        **options: Any,
    ) -> APT:
        """Add APT to a configured attack, with its own transform, kernel, settings, mode and normalization."""
        kind = type(attack)
        require(
            isinstance(attack, HOSTS),
            f"cannot add APT to {kind.__name__}; use one of {', '.join(host.__name__ for host in HOSTS)}",
        )
        for name in ("forward", "get_logits", "__call__"):
            require(
                any(getattr(kind, name) is getattr(host, name) for host in HOSTS),
                f"cannot add APT to {kind.__name__}: APT would ignore its own {name}",
            )
        stacked_kernel = getattr(attack, "stacked_kernel", None)
        require(
            stacked_kernel is None or (stacked_kernel == stacked_kernel[:1]).all(),
            f"cannot add APT to {kind.__name__}: its kernel differs between channels",
        )
        method = Method(
            transform=getattr(attack, "input_diversity", None),
            kernel=None if stacked_kernel is None else stacked_kernel[0, 0],
            decay=getattr(attack, "decay", 0.0),
            nesterov=isinstance(attack, torchattacks.NIFGSM),
            random_start=getattr(attack, "random_start", False),
        )
        apt = cls(
            attack.model, attack.eps, attack.alpha, attack.steps, method,
            patch_prob=patch_prob, loss=loss, precision=precision, **options,
        )  # fmt: skip
        for name in HOST_STATE:
            if hasattr(attack, name):
                value = getattr(attack, name)
                if getattr(value, "__self__", None) is attack:  # a built-in target chooser must see our state
                    value = getattr(apt, value.__name__, value)
                object.__setattr__(apt, name, value)  # torchattacks' own fails on a dict of tensors
        return apt

    def __call__(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        _check_shape(inputs, self.normalization_used)
        require(
            self.attack_mode != "targeted(label)" or not _is_inside_multi_attack(),
            "MultiAttack keeps only images that leave their labels' class, so it would discard every success of an "
            "attack that is targeted by label; call APT by itself, or use set_mode_targeted_by_function",
        )
        normalization_applied = self._normalization_applied
        # The base class restores neither after an error, and unfreezes frozen BatchNorm on success.
        try:
            with torch.inference_mode(False), torch.enable_grad(), borrowed(self.model):
                return super().__call__(inputs, labels)
        finally:
            self._set_normalization_applied(normalization_applied)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        budget, method = self._settings()
        clean = images.detach().to(self.device, torch.promote_types(images.dtype, torch.float32))
        if not len(clean):
            return clean
        _check_range(clean, self.normalization_used is not None)
        clean = clean.clamp(0, 1).contiguous()
        preprocess = self.normalize if self._normalization_applied is False else None
        with borrowed(self.model), private_random_state(clean.device, self.seed):
            surrogate = Surrogate(self.model, clean, self.precision, preprocess, method.full_view(clean))
            labels = self._choose_labels(surrogate, clean, labels)
            adversarial = perturb(surrogate, clean, labels, self.targeted, budget, method, on_step=self.on_step)
        return _cast_within(adversarial, clean, budget.eps, images.dtype).contiguous()

    def get_logits(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return Readout()(super().get_logits, inputs)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        with borrowed(self.model):
            return super().save(*args, **kwargs)

    @staticmethod
    def to_type(inputs: Tensor, type: str) -> Tensor:
        if type == "int" and inputs.is_floating_point():  # the base class truncates, which can exceed eps
            return (inputs * 255).round().clamp(0, 255).to(torch.uint8)
        return Attack.to_type(inputs, type)

    def _settings(self) -> tuple[Budget, Method]:
        """Read at each call, since torchattacks' users assign to `attack.eps` and the like."""
        require(
            self.eps <= 1 and self.alpha <= 1,
            f"eps ({self.eps}) and alpha ({self.alpha}) are on the [0, 1] scale; write 16/255 for 16 levels",
        )
        require_choice("precision", self.precision, PRECISIONS)
        method = build_method(self.method, self.patch_size, self.patch_prob, self.loss, self.transform)
        return Budget(self.eps, self.alpha, self.steps), method

    def _choose_labels(self, surrogate: Surrogate, clean: Tensor, labels: Tensor | None) -> Tensor:
        if labels is None:
            require(self.attack_mode != "targeted(label)", "the mode 'targeted(label)' needs the target labels")
            labels = surrogate.predict(clean)
        labels = _as_labels(labels, clean)
        check_labels(labels, len(clean), surrogate.classes)
        if self.targeted:
            with borrowed(self.model):
                labels = _as_labels(self.get_target_label(clean, labels), clean)
        return labels


def _is_inside_multi_attack() -> bool:
    """It tells its members nothing."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not torchattacks.MultiAttack.forward.__code__:
        frame = frame.f_back
    return frame is not None


def _cast_within(adversarial: Tensor, clean: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Rounding to 16 bits can carry a pixel past eps."""
    cast = adversarial.to(dtype)
    if dtype == adversarial.dtype:
        return cast
    return torch.where((cast - clean).abs() > eps, cast.nextafter(clean.to(dtype)), cast)


def _as_labels(values: Any, images: Tensor) -> Tensor:
    labels = torch.as_tensor(values, device=images.device)
    require(not labels.is_floating_point(), f"labels must be whole class numbers, not {labels.dtype}")
    return labels.long().clone()  # a tensor made in inference mode cannot enter autograd


def _check_shape(images: Any, normalization: dict[str, Tensor] | None) -> None:
    require(isinstance(images, Tensor), f"images must be a torch.Tensor, not a {type(images).__name__}")
    require(images.ndim == 4, f"images must have shape (N, C, H, W), not {tuple(images.shape)}")
    require(images.is_floating_point(), f"images must be floats in [0, 1], not {images.dtype}; divide by 255")
    if normalization:
        channels = normalization["mean"].shape[1]
        require(
            channels in (1, images.shape[1]),
            f"the normalization has {channels} channels, but the images' shape (N, C, H, W) is {tuple(images.shape)}",
        )


def _check_range(images: Tensor, normalization_declared: bool) -> None:
    require(images.isfinite().all(), "the images hold NaN or infinite values")
    low, high = map(float, images.aminmax())
    if normalization_declared:
        advice = "set_normalization_used means that you pass images normalized with that mean and std"
    else:
        advice = "divide 8-bit values by 255, or declare normalized images with set_normalization_used(mean, std)"
    require(
        low >= -RANGE_TOLERANCE and high <= 1 + RANGE_TOLERANCE,
        f"pixels must lie in [0, 1], but span [{low:.3g}, {high:.3g}]; {advice}",
    )
