"""A model's gradient is checked once: that it has one, and that fusion and bf16 keep it."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from apt_plugin.models.readout import Readout
from apt_plugin.surrogate.fusion import fuse
from apt_plugin.surrogate.onednn import single_pass
from plugin_runs.errors import require

logger = logging.getLogger(__name__)

# Far above fp32 and TF32 rounding, far below the effect of a lost or changed operation.
LOGIT_TOLERANCE, GRADIENT_TOLERANCE = 0.01, 0.1
LEAST_BF16_COSINE = 0.7


class Form(NamedTuple):
    is_tuned: bool
    dtype: torch.dtype


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def choose_form(
    model: nn.Module, traced: fx.GraphModule | None, noise: Tensor, sample: Tensor, dtype: torch.dtype, may_widen: bool
) -> Form:
    """`noise` and `sample` are inputs of the model. `may_widen` allows fp32 in place of `dtype`."""
    with torch.no_grad():
        logits = Readout()(model, noise)[:1]  # from a batch, so that a model which mixes its images shows it
    noise = noise[:1]
    gradient = _probe(model, noise)[1]
    require(
        gradient.any() or _probe(model, sample)[1].any(),
        "the model has a zero gradient, or none, so an attack on it would change nothing and prove nothing. Rounding, "
        "quantization, detach() and no_grad() do that. Use the model without that step as the surrogate, and this one "
        "as a victim",
    )

    def fuses(graph: fx.GraphModule) -> bool:
        """Tracing drops custom backward passes and aliasing, and small passes hide batch effects."""
        fused_logits, gradients = _probe(fuse(graph, torch.float32).forward, noise)
        return _close(fused_logits, logits, LOGIT_TOLERANCE) and _close(gradients, gradient, GRADIENT_TOLERANCE)

    def narrows() -> bool:
        _, narrow = _probe(fuse(traced, dtype).forward if traced and is_tuned else model, noise, dtype)
        return bool(torch.cosine_similarity(narrow.flatten(), gradient.flatten(), 0, 1e-30) >= LEAST_BF16_COSINE)

    is_tuned = traced is not None and _holds(lambda: fuses(traced))
    if dtype == torch.float32 or _holds(narrows):
        return Form(is_tuned, dtype)
    return Form(is_tuned, torch.float32) if may_widen else Form(False, dtype)


def _holds(check: Callable[[], bool]) -> bool:
    try:
        with single_pass():
            return check()
    except Exception:
        logger.debug("a faster form of the model failed", exc_info=True)
        return False


def _probe(net: Callable[[Tensor], Any], inputs: Tensor, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    inputs = inputs.detach().requires_grad_()
    with autocast(inputs.device, dtype):
        logits = Readout()(net, inputs)
    if not logits.requires_grad:
        return logits, torch.zeros_like(inputs)
    mixture = logits * torch.arange(logits.shape[1], device=logits.device).cos()
    return logits.detach(), torch.autograd.grad(mixture.sum(), inputs, materialize_grads=True)[0]


def _close(value: Tensor, reference: Tensor, tolerance: float) -> bool:
    return value.shape == reference.shape and bool((value - reference).norm() <= tolerance * reference.norm())
