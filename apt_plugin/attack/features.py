"""Changes inside the surrogate: CFM's feature mixing, a softer attention, and two changes to the backward pass alone.

Each applies to the layers of its kind that the model has, and is taken off again after every pass.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from apt_plugin.surrogate.layers import Branch, ConvOutput, Query
from apt_plugin.surrogate.network import Network
from plugin_runs.errors import require

Forward = Callable[[Tensor], Tensor]
WEIGHTED_LAYERS = (nn.Conv2d, nn.Linear, ConvOutput)


@dataclass(frozen=True)
class FeatureChanges:
    """The defaults change nothing. A layer's stride is the input's width over the layer's own."""

    # CFM (Byun et al., 2023): a layer blends its output with a clean image's, by up to `mix_weight` per channel.
    mix_prob: float = 0.0
    mix_weight: float = 0.75
    mix_stride: float = 4
    # After BPA (Wang et al., 2023): ReLU's derivative is a sigmoid this wide, in units of its mean output. A width
    # tied to the input's spread would let the idle units of a sparse layer drown the active ones.
    relu_width: float = 0.0
    relu_stride: float = 3
    # SGM (Wu et al., 2020): the share of the gradient that passes through each residual branch.
    branch_gain: float = 1.0
    # Scales attention's scores. Below 1, the gradient spreads over more tokens than this model happens to prefer.
    attention_gain: float = 1.0

    def missing_on(self, network: Network) -> list[str]:
        """The changes that need a traced model, where it is not."""
        wanted = {
            "the damping of residual branches": self.branch_gain != 1,
            "the smoothing of ReLUs that are no modules": self.relu_width,
        }
        return [] if network.is_tuned else [name for name, is_wanted in wanted.items() if is_wanted]


@dataclass
class _CleanPass:
    outputs: dict[nn.Module, Tensor] = field(default_factory=dict)
    relu_means: dict[nn.Module, float] = field(default_factory=dict)
    branches: list[nn.Module] = field(default_factory=list)
    queries: list[nn.Module] = field(default_factory=list)


class ChangedPasses:
    """Applies `changes` to each model's passes over views of one clean batch."""

    def __init__(self, clean: Tensor, changes: FeatureChanges) -> None:
        self._clean, self._changes = clean, changes
        self._clean_passes: dict[tuple[Network, torch.Size], _CleanPass] = {}

    @contextmanager
    def __call__(self, network: Network, size: torch.Size) -> Iterator[None]:
        changes = self._changes
        if (network, size) not in self._clean_passes:
            self._clean_passes[network, size] = self._record(network, size)
        clean = self._clean_passes[network, size]
        wrappers: dict[nn.Module, Callable[[Forward, Tensor], Tensor]] = {}
        for (layer, stored), draw in zip(clean.outputs.items(), torch.rand(len(clean.outputs)).tolist(), strict=True):
            if draw < changes.mix_prob:
                wrappers[layer] = partial(_mix, stored, changes.mix_weight)
        for layer, mean in clean.relu_means.items():
            wrappers[layer] = partial(_soften, 1 / (changes.relu_width * mean))
        if changes.branch_gain != 1:
            wrappers |= dict.fromkeys(clean.branches, partial(_damp, changes.branch_gain))
        if changes.attention_gain != 1:
            wrappers |= dict.fromkeys(clean.queries, lambda _, queries: changes.attention_gain * queries)
        with _wrapped(wrappers):
            yield

    @torch.no_grad()
    def _record(self, network: Network, size: torch.Size) -> _CleanPass:
        changes, clean = self._changes, _CleanPass()

        def store(layer: nn.Module, forward: Forward, x: Tensor) -> Tensor:
            y = forward(x)
            is_deep = isinstance(layer, nn.Linear) or y.shape[-1] * changes.mix_stride <= size[1]
            if is_deep and len(y) == len(self._clean):
                clean.outputs[layer] = y.clone()
            return y

        def measure(layer: nn.Module, forward: Forward, x: Tensor) -> Tensor:
            if x.ndim == 4 and x.shape[-1] * changes.relu_stride <= size[1] and (mean := float(x.relu().mean())) > 0:
                clean.relu_means[layer] = mean
            return forward(x)

        recorders = {}
        for layer in network.layers():
            if changes.mix_prob and type(layer) in WEIGHTED_LAYERS:
                recorders[layer] = partial(store, layer)
            elif changes.relu_width and type(layer) is nn.ReLU:
                recorders[layer] = partial(measure, layer)
            elif type(layer) is Branch:
                clean.branches.append(layer)
            elif type(layer) is Query:
                clean.queries.append(layer)
        with _wrapped(recorders):
            network.logits(self._clean, size)
        require(clean.outputs or not changes.mix_prob, "CFM needs Conv2d or Linear modules, and this model shows none")
        return clean


@contextmanager
def _wrapped(wrappers: dict[nn.Module, Any]) -> Iterator[None]:
    """Unlike a hook, a wrapper sees the input of an in-place ReLU before it is overwritten."""
    with ExitStack() as undo:
        for layer, wrapper in wrappers.items():
            own = vars(layer)
            if "forward" in own:
                undo.callback(own.update, forward=own["forward"])
            else:
                undo.callback(own.pop, "forward", None)
            own["forward"] = partial(wrapper, layer.forward)
        yield


def _mix(stored: Tensor, max_weight: float, forward: Forward, x: Tensor) -> Tensor:
    y = forward(x)
    if y.shape[1:] != stored.shape[1:]:  # a layer that the model calls at several sizes
        return y
    partners = stored[torch.randperm(len(stored), device=y.device)[: len(y)]]
    weights = max_weight * torch.rand(*y.shape[:2], *[1] * (y.ndim - 2), device=y.device)
    return torch.lerp(y, partners, weights.to(y))


def _soften(sharpness: float, _: Forward, x: Tensor) -> Tensor:
    return _SoftRelu.apply(x, sharpness)


def _damp(gain: float, _: Forward, x: Tensor) -> Tensor:
    view = x.view_as(x)  # a node of its own, so that the tensor's other readers keep their whole gradient
    if view.requires_grad:
        view.register_hook(lambda gradient: gain * gradient)
    return view


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sharpness: float) -> Tensor:
        ctx.slope = (x * sharpness).sigmoid_()
        return x.relu()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.slope, None
