"""Input gradients of a model, or of the mean of several models' logits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from apt_plugin.models.classifier import Ensemble
from apt_plugin.surrogate.network import Network
from plugin_runs.errors import require

# Bytes per channel in one CPU pass: eight 330 px images in bf16. It bounds the memory of a large batch.
CPU_PASS_BYTES = 1_800_000

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and labels
PassContext = Callable[[Network, torch.Size], AbstractContextManager[Any]]  # receives the input's height and width


class Surrogate:
    """A model, prepared for one attack on `images` from the weights that it has now.

    Build it inside `borrowed(model)`. `preprocess` maps NCHW images in [0, 1] to the model's input. `full_view` is the
    size of a view that is neither enlarged nor reduced.
    """

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        precision: str,
        preprocess: Callable[[Tensor], Tensor] | None = None,
        full_view: Sequence[int] | None = None,
    ) -> None:
        self.members = [
            Network(member, images, precision, preprocess, full_view or images.shape[2:])
            for member in (model.members if isinstance(model, Ensemble) else [model])
        ]
        counts = [member.classes for member in self.members]
        require(len(set(counts)) == 1, f"the models must have the same classes, but they have {counts}")
        self.classes = counts[0]

    @property
    def is_tuned(self) -> bool:
        return all(member.is_tuned for member in self.members)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """The classes that the model itself gives, at its own precision."""
        return torch.stack([member.own_logits(images) for member in self.members]).mean(0).argmax(1)

    def gradient(
        self,
        images: Tensor,
        labels: Tensor,
        loss: Loss,
        around_pass: PassContext | None = None,
        members: Sequence[Network] = (),
    ) -> Tensor:
        """Of the loss on the mean logits of `members`, which are all by default."""
        sizes = {member: member.input_size(images) for member in members or self.members}
        per_pass = len(images)
        if images.is_cpu and all(member.is_tuned for member in sizes):
            per_image = max(size.numel() * member.dtype.itemsize for member, size in sizes.items())
            per_pass = max(1, CPU_PASS_BYTES // per_image)
        parts = []
        for part, part_labels in zip(images.detach().split(per_pass), labels.split(per_pass), strict=True):
            part.requires_grad_()
            with ExitStack() as changes:
                for member, size in sizes.items() if around_pass else ():
                    changes.enter_context(around_pass(member, size))  # type: ignore[misc]
                logits = torch.stack([member.logits(part, size) for member, size in sizes.items()]).mean(0)
                value = loss(logits, part_labels).sum()
            require(value.requires_grad, "the loss has no gradient with respect to the images")
            parts.append(torch.autograd.grad(value, part)[0])
        return torch.cat(parts)
