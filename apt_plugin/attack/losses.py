"""Losses. Each falls, image by image, as the model moves towards the given class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from apt_plugin.surrogate.gradient import Loss

SMALLEST_GAP = 1e-3  # bf16 logits can tie
RIVAL_WEIGHT, RIVAL_TEMPERATURE = 0.5, 1.5


def logit_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 2 of the APT paper, from Zhao et al. (2021). It does not saturate."""
    return -logits.gather(1, labels[:, None])[:, 0]


def cross_entropy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best other class is ahead."""
    return logits.scatter(1, labels[:, None], -torch.inf).amax(1) + logit_loss(logits, labels)


def soft_margin_loss(logits: Tensor, labels: Tensor, rival_weight: float = RIVAL_WEIGHT) -> Tensor:
    """The logit loss, which also lowers the leading rivals. In a hard image the true class otherwise stays ahead."""
    rivals = (logits.scatter(1, labels[:, None], -torch.inf) / RIVAL_TEMPERATURE).logsumexp(1) * RIVAL_TEMPERATURE
    return rival_weight * rivals + logit_loss(logits, labels)


def with_own_class(loss: Loss, weight: float, logits: Tensor, pairs: Tensor) -> Tensor:
    """Each pair is a target and the clean image's class, which falls even when it is no longer a rival."""
    return loss(logits, pairs[:, 0]) - weight * logit_loss(logits, pairs[:, 1])


def calibrated_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """S4ST's cross-entropy, on logits divided by the gap between the top two, which keeps it from saturating."""
    first, second = logits.detach().topk(2).values.split(1, dim=1)
    return cross_entropy_loss(logits / (first - second).clamp(min=SMALLEST_GAP), labels)


LOSSES: dict[str, Loss] = {"logit": logit_loss, "ce": cross_entropy_loss, "margin": margin_loss}
