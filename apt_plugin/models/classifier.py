"""Classifiers that take images in [0, 1]: normalization, ensembles, and models that are no ordinary modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from apt_plugin.models.readout import Readout
from plugin_runs.errors import require


class Classifier(nn.Module):
    """A network behind its own normalization and, if it has an input `size`, an antialiased resize.

    `any_size` says that the network also runs at other sizes, so that an attack's larger and smaller views can stay so.
    """

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        size: int | tuple[int, int] | None = None,
        any_size: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.any_size = as_module(network), any_size
        self.size = (size, size) if isinstance(size, int) else size
        device = next((weight.device for weight in self.network.parameters()), None)
        self.mean = nn.Buffer(torch.tensor(mean, device=device).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std, device=device).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.size:
            images = resize(images, self.size)
        return self.network((images - self.mean) / self.std)


class Ensemble(nn.Module):
    """The mean of the members' logits."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([Readout()(member, images) for member in self.members]).mean(0)


class Sealed(nn.Module):
    """An exported model, which has no modes, and may take just one batch size."""

    def __init__(self, model: torch.fx.GraphModule) -> None:
        super().__init__()
        self.held = (model,)  # not a submodule, so that no mode is set on it
        self.weights = nn.ParameterList(model.parameters())
        rows, _, *sides = model.graph.find_nodes(op="placeholder")[0].meta["val"].shape
        self.sides = [side if isinstance(side, int) else None for side in sides]
        self.rows = rows if isinstance(rows, int) else None

    def forward(self, images: Tensor) -> Tensor:
        return in_fixed_batches(self.held[0], images, self.rows)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Sealed:
        self.held[0]._apply(fn)
        return self


def in_fixed_batches(forward: Callable[[Tensor], Any], images: Tensor, rows: int | None) -> Tensor:
    rows = rows or len(images)
    padded = images[torch.arange(len(images) + -len(images) % rows, device=images.device) % len(images)]
    return torch.cat([Readout()(forward, part) for part in padded.split(rows)])[: len(images)]


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def as_module(model: Any) -> nn.Module:
    """The model itself, or the ensemble of a list of models."""
    if isinstance(model, list | tuple | nn.ModuleList):
        require(len(model), "the list of models is empty")
        members = [as_module(member) for member in model]
        return members[0] if len(members) == 1 else Ensemble(members)
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    require(
        not isinstance(model, Mapping),
        "the model is a state dict; build the network, call its load_state_dict, and pass the network",
    )
    require(isinstance(model, nn.Module), f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    return Sealed(model) if isinstance(model, torch.fx.GraphModule) and "train" in vars(model) else model
