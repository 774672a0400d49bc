"""Input gradients through the fastest form of a model that agrees with the model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from apt_plugin.surrogate.fusion import fuse
from apt_plugin.surrogate.tracing import trace
from plugin_runs.errors import InputError, require
from plugin_runs.hardware import choose_dtype
from plugin_runs.seeding import private_random_state

logger = logging.getLogger(__name__)

# Bytes per channel in one CPU pass: eight 330 px images in bf16. It bounds the memory of a large batch.
CPU_PASS_BYTES = 1_800_000
# Far above fp32 and TF32 rounding, far below the effect of a lost or changed operation.
LOGIT_TOLERANCE, GRADIENT_TOLERANCE = 0.01, 0.1

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and labels
PassContext = Callable[[torch.Size], AbstractContextManager[Any]]  # receives the images' height and width

_verdicts: WeakKeyDictionary[nn.Module, dict[Any, bool]] = WeakKeyDictionary()


class Surrogate:
    """A model, prepared for one attack on `images` from the weights that it has now.

    Build it inside `borrowed(model)`. `preprocess` maps NCHW images in [0, 1] to the model's input.
    """

    def __init__(
        self, model: nn.Module, images: Tensor, precision: str, preprocess: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        for weight in model.parameters():
            weight.requires_grad_(False)
        self._model = self._net = model
        self._preprocess = preprocess or nn.Identity()
        self._model_dtype = next((w.dtype for w in model.parameters() if w.is_floating_point()), images.dtype)
        self._device = images.device
        self._dtype = choose_dtype(precision, images.device) if self._model_dtype == torch.float32 else torch.float32
        self._size = images.shape[2:]
        self._accepts = {self._size: True}
        with private_random_state(images.device, seed=0):
            self._tune(torch.rand_like(images[:2]))
            self.classes = self._count_classes(images[:2])

    @property
    def is_tuned(self) -> bool:
        return self._net is not self._model

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """The classes that the model itself gives, at its own precision."""
        return self._model(self._inputs(images)).argmax(1)

    def layers(self) -> Iterator[nn.Module]:
        return self._net.modules()

    def gradient(self, images: Tensor, labels: Tensor, loss: Loss, around_pass: PassContext = nullcontext) -> Tensor:
        per_pass = len(images)
        if self.is_tuned and images.is_cpu:
            per_pass = max(1, CPU_PASS_BYTES // (images.shape[2:].numel() * self._dtype.itemsize))
        needs_resize = not self._accepts_size(images)
        parts = []
        for part, part_labels in zip(images.detach().split(per_pass), labels.split(per_pass), strict=True):
            part.requires_grad_()
            view = F.interpolate(part, self._size, mode="bilinear", antialias=True) if needs_resize else part
            with around_pass(view.shape[2:]):
                value = loss(self.logits(view), part_labels).sum()
            require(value.requires_grad, "the model's output has no gradient with respect to its input")
            parts.append(torch.autograd.grad(value, part)[0])
        return torch.cat(parts)

    def _inputs(self, images: Tensor) -> Tensor:
        return self._preprocess(images).to(self._model_dtype)

    def _autocast(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._dtype == torch.float32 else torch.autocast(self._device.type, self._dtype)

    def logits(self, images: Tensor) -> Tensor:
        inputs = self._inputs(images)
        with self._autocast():
            logits = self._net(inputs)
        require(
            isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == len(images) and logits.shape[1] > 1,
            "the model must return logits of shape (N, classes), not "
            + (f"{tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"),
        )
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    @torch.no_grad()
    def _count_classes(self, images: Tensor) -> int:
        try:
            return self.logits(images).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"the model fails on images of shape {tuple(images.shape[1:])}: {error}") from error

    def _accepts_size(self, images: Tensor) -> bool:
        """DI enlarges images, which a fixed-size model refuses."""
        size = images.shape[2:]
        if size not in self._accepts:
            try:
                with torch.no_grad(), private_random_state(self._device, seed=0):
                    self._accepts[size] = self.logits(images[:2]).shape[1] == self.classes
            except (RuntimeError, AssertionError, ValueError):
                self._accepts[size] = False
        return self._accepts[size]

    def _tune(self, noise: Tensor) -> None:
        traced = trace(self._model)
        if traced is not None:
            verdicts = _verdicts.setdefault(self._model, {})
            key = (traced.code, repr(self._model), noise.shape, noise.device, self._dtype)
            if key not in verdicts:
                verdicts[key] = self._agrees(traced, noise)
            if verdicts[key]:
                self._net = fuse(traced, self._dtype)
                return
        logger.info("%s cannot be fused, so it runs as it is", type(self._model).__name__)

    def _agrees(self, traced: fx.GraphModule, noise: Tensor) -> bool:
        """Tracing drops custom backward passes and aliasing, and small passes hide batch effects."""
        try:
            inputs = self._inputs(noise).detach()
            logits, gradient = _probe(self._model, inputs)
            fused = fuse(traced, torch.float32)
            fused_logits, fused_gradients = zip(*(_probe(fused, one) for one in inputs.split(1)), strict=True)
        except Exception:
            logger.debug("the fused model failed", exc_info=True)
            return False
        return _close(torch.cat(fused_logits), logits, LOGIT_TOLERANCE) and _close(
            torch.cat(fused_gradients), gradient, GRADIENT_TOLERANCE
        )


def _probe(net: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    inputs = inputs.detach().requires_grad_()
    logits = net(inputs)
    mixture = logits * torch.arange(logits.shape[1], device=logits.device).cos()
    return logits.detach(), torch.autograd.grad(mixture.sum(), inputs)[0]


def _close(value: Tensor, reference: Tensor, tolerance: float) -> bool:
    return value.shape == reference.shape and bool((value - reference).norm() <= tolerance * reference.norm())
