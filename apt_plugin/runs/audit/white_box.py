"""The worst case: torchattacks' APGD on the model's own gradient."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn
from torchattacks import APGD

from apt_plugin.attack.losses import margin_loss
from apt_plugin.models.named import NamedModel
from apt_plugin.surrogate import borrowed
from plugin_runs.hardware import is_out_of_memory
from plugin_runs.seeding import all_random_state_private

STEPS = 100
LEAD = 0.01  # of the first margin, so that rounding in another batch cannot undo a success


class _Reached(Exception):
    """APGD has no early stop."""


class _Goal(nn.Module):
    """Two classes, "not yet" and "reached", which makes the untargeted APGD serve either goal."""

    def __init__(self, model: NamedModel, label: int, target: int | None) -> None:
        super().__init__()
        self._model, self._sign = model, -1 if target is None else 1
        self._class = nn.Buffer(torch.tensor([label if target is None else target], device=model.device))
        self.anchor = nn.Parameter(torch.empty(0, device=model.device))  # torchattacks finds the device by a parameter
        self._scale, self.least = 0.0, torch.inf
        self.best: Tensor | None = None

    def distance(self, images: Tensor) -> Tensor:
        return self._sign * margin_loss(self._model.forward(images), self._class)

    def forward(self, images: Tensor) -> Tensor:
        saved = (images.detach() * 255).round() / 255
        distance = self.distance(saved + (images - images.detach()))
        self._scale = self._scale or abs(distance.item()) or 1.0  # cross-entropy saturates on large logits
        if distance < self.least:
            self.least, self.best = distance.item(), saved
        if distance < -LEAD * self._scale:
            raise _Reached
        return torch.stack([distance / self._scale, torch.zeros_like(distance)], 1)


def attack(model: NamedModel, image: Tensor, label: int, target: int | None, eps: int, seed: int) -> Tensor:
    """The first 8-bit picture that reaches the goal, or else the closest. `image` is a batch of one."""
    goal = _Goal(model, label, target)
    with torch.inference_mode(False), torch.enable_grad(), borrowed(model.module), all_random_state_private(seed):
        model.module.requires_grad_(False)
        with suppress(_Reached):
            APGD(goal, eps=eps / 255, steps=STEPS, seed=seed)(image, torch.tensor([0]))
    return image if goal.best is None else goal.best


def gradient_fault(model: NamedModel, images: Sequence[Tensor], labels: Sequence[int]) -> str | None:
    """Why the gradient cannot be followed on these pictures, if it cannot."""
    with torch.inference_mode(False), torch.enable_grad(), all_random_state_private():
        for image, label in zip(images, labels, strict=True):
            image = image.clone().requires_grad_()
            try:
                (gradient,) = torch.autograd.grad(_Goal(model, label, None).distance(image), image)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                return "missing"
            if not gradient.isfinite().all():
                return "NaN or infinite"
            if not gradient.any():
                return "zero"
    return None
