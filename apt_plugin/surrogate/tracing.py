"""Capture a model as a graph that can be rewritten without touching the model."""

import copy
import pickle
import random
import sys
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import fx, nn

HOOK_KINDS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


class _TolerantTracer(fx.Tracer):
    """Keeps the module types that refuse tracing as opaque calls, so the rest is still tuned."""

    def __init__(self, opaque: set[type]) -> None:
        timm = sys.modules.get("timm.models")  # it lists those of its functions that must not be traced into
        super().__init__(autowrap_functions=tuple(timm.get_notrace_functions()) if timm else ())
        self.opaque = opaque
        self.refused: type | None = None

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in self.opaque or super().is_leaf_module(module, name)

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            return super().call_module(module, forward, args, kwargs)
        except Exception:
            self.refused = self.refused or type(module)
            raise


def trace(model: nn.Module) -> fx.GraphModule | None:
    """A graph that shares the model's weights, or None if a graph cannot stand in for the model."""
    if not _is_plain(model):
        return None
    opaque: set[type] = set()
    while True:
        tracer = _TolerantTracer(opaque)
        before = _random_state()
        try:
            # Tracing runs `forward`, which may store its arguments, so it runs on a copy.
            root = nn.Sequential(copy_structure(model))
            graph = tracer.trace(root)
        except Exception:
            if tracer.refused is None or tracer.refused in opaque:
                return None
            opaque.add(tracer.refused)
        else:
            # A random draw made while tracing would be frozen into the graph.
            is_useful = type(model) not in opaque and _random_state() == before
            return fx.GraphModule(root, graph) if is_useful else None


def copy_structure(model: nn.Module) -> nn.Module:
    """New modules around the same weights."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})


def _is_plain(model: nn.Module) -> bool:
    """In eval mode and fp32, with no hooks and no replaced `forward`."""
    if any(getattr(nn.modules.module, f"_global_{kind}") for kind in HOOK_KINDS):
        return False
    return all(weight.dtype == torch.float32 for weight in model.parameters()) and not any(
        module.training or "forward" in vars(module) or any(getattr(module, f"_{kind}") for kind in HOOK_KINDS)
        for module in model.modules()
    )


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
