"""The one iteration loop (Algorithm 1 of the paper, with projection). It knows no host."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from apt_plugin.attack.allocator import retained_heap
from apt_plugin.attack.averaging import normalize
from apt_plugin.attack.features import ChangedPasses
from apt_plugin.attack.losses import with_own_class
from apt_plugin.attack.methods import Method
from apt_plugin.attack.missing import describe_missing
from apt_plugin.attack.patches import restore_patches
from apt_plugin.attack.transforms import Transform
from apt_plugin.attack.transforms.di_ti import smooth
from apt_plugin.surrogate import Surrogate
from plugin_runs.errors import ExampleError, require

RANGE_TOLERANCE = 1e-4  # undoing a normalization leaves black and white slightly outside [0, 1]
StepObserver = Callable[[Tensor, Tensor], object]  # receives the step's gradient and the momentum


@dataclass(frozen=True)
class Budget:
    """The L-infinity radius and the step size, in the caller's units."""

    eps: float
    step_size: float
    steps: int

    def __post_init__(self) -> None:
        require(0 <= self.eps < math.inf, f"eps must be 0 or more, not {self.eps}")
        require(0 < self.step_size < math.inf, f"the step size must be above 0, not {self.step_size}")
        require(
            isinstance(self.steps, Integral) and self.steps >= 1,
            f"the number of steps must be a positive whole number, not {self.steps}",
        )


def perturb(
    surrogate: Surrogate,
    clean: Tensor,
    labels: Tensor,
    targeted: bool,
    budget: Budget,
    method: Method,
    *,
    unit: Tensor | float = 1.0,
    clip: bool = True,
    mask: Tensor | None = None,
    on_step: StepObserver | None = None,
) -> Tensor:
    """Move NCHW images in [0, 1] towards `labels` if `targeted`, and otherwise away from them.

    `unit` is the size of one of the budget's units on that scale. `mask` scales each pixel's step.
    """
    check_labels(labels, len(clean), surrogate.classes)
    eps, step_size = budget.eps * unit, budget.step_size * unit
    radius = float(torch.as_tensor(eps).mean())
    lower, upper = clean - eps, clean + eps
    if clip:
        lower, upper = lower.clamp(0, 1), upper.clamp(0, 1)
    adversarial = clean.clone()
    if method.random_start:
        noise = torch.empty_like(clean).uniform_(-budget.eps, budget.eps) * unit
        adversarial = (clean + (noise if mask is None else noise * mask)).clamp_(lower, upper)
    if mask is not None:
        eps, step_size = eps * mask, step_size * mask

    loss = method.loss
    if targeted and method.own_class_weight:
        loss = partial(with_own_class, loss, method.own_class_weight)
        labels = torch.stack([labels, surrogate.predict(clean)], 1)
    momentum = torch.zeros_like(clean)
    changed_passes = ChangedPasses(clean, method.features) if method.features else None
    for member in surrogate.members:
        if missing := method.features and method.features.missing_on(member):
            warnings.warn(describe_missing(missing), stacklevel=1)
    turns = [[member] for member in surrogate.members] if method.takes_turns else [surrogate.members]
    rounds = math.ceil(budget.steps / len(turns))
    kernel = None if method.kernel is None else method.kernel.to(clean)
    with retained_heap(clean):
        for step in range(budget.steps):
            point = adversarial + method.decay * step_size * momentum if method.nesterov else adversarial
            point = point.detach().requires_grad_()
            view = _view(point, clean, method, method.transform_at(step // len(turns), rounds, radius))
            at_view = surrogate.gradient(view, labels, loss, changed_passes, turns[step % len(turns)])
            (gradient,) = torch.autograd.grad(view, point, at_view)
            if kernel is not None:
                gradient = smooth(gradient, kernel)
            gradient = normalize(-gradient if targeted else gradient)
            if method.averaging:
                momentum = method.averaging.add(momentum, gradient, step)
                adversarial = clean + method.averaging.perturbation(momentum, (step + 1) / budget.steps) * eps
                if clip:
                    adversarial.clamp_(0, 1)
            else:
                momentum = gradient.add(momentum, alpha=method.decay)
                adversarial = (adversarial + step_size * momentum.sign()).clamp_(lower, upper)
            if on_step:
                on_step(gradient, momentum)
    if not momentum.isfinite().all():
        raise ExampleError("the model's gradient is NaN or infinite")
    return adversarial.clamp_(lower, upper)


def _view(point: Tensor, clean: Tensor, method: Method, transform: Transform | None) -> Tensor:
    view = restore_patches(point, clean, method.patch_size, method.patch_prob)
    if transform:
        view = transform(view)
        require(
            isinstance(view, Tensor) and view.requires_grad and view.ndim == 4 and len(view) == len(point),
            "the transform must be differentiable, and return one NCHW image for each that it is given",
        )
    return view


def check_labels(labels: Tensor, images: int, classes: int) -> None:
    require(labels.shape == (images,), f"expected {images} labels, one per image, not shape {tuple(labels.shape)}")
    wrong = labels[(labels < 0) | (labels >= classes)].tolist()
    require(not wrong, f"the model's classes are 0 to {classes - 1}, but the labels include {sorted(set(wrong))[:5]}")
