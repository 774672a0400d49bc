"""The identity of a live object, from everything that it can reach."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from plugin_runs.identity import Identity
from plugin_runs.user_code import OUR_PACKAGES, code_digest, is_own

CLOCK_READING = 1000  # a larger float outside a network is more likely the time than a setting


def identify(value: object, spec: str | None = None) -> Identity:
    """The weights, data and code that `value` can reach. `spec` is the `FILE:NAME` that it came from, if any.

    Nothing is run. An object with an `identity` attribute answers for itself.
    """
    walk = _Walk(has_source=spec is not None)
    walk.add(value)
    weights = walk.weights.hexdigest() if walk.has_weights else None
    return {
        "weights": weights,
        "data": walk.data.hexdigest(),
        "code": code_digest(spec) if spec else walk.code.hexdigest(),
    }


class _Walk:
    """With the source to hand, lone values are left out: it has the constants, and the rest are devices and ranks."""

    def __init__(self, has_source: bool) -> None:
        self.weights, self.data, self.code = xxhash.xxh3_128(), xxhash.xxh3_128(), xxhash.xxh3_128()
        self.has_weights, self._has_source = False, has_source
        self._seen: dict[int, object] = {}  # holding each keeps its id from being used again

    def add(self, value: Any, counts_alone: bool = True) -> None:
        if isinstance(value, str | bytes | int | float | np.generic | None):
            if counts_alone and not (isinstance(value, str) and os.path.isabs(value)):
                self.data.update(f"{value!r},".encode())
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            if isinstance(value, Tensor | np.ndarray):
                self._add_array(value, is_weight=isinstance(value, nn.Parameter))
            elif isinstance(value, nn.Module):
                self._add_network(value)
            elif isinstance(value, dict | set | frozenset | list | tuple):
                is_set = isinstance(value, set | frozenset)
                for item in value.items() if isinstance(value, dict) else sorted(value, key=repr) if is_set else value:
                    self.add(item)
            else:
                for part in self._parts(value):
                    self.add(part, not (self._has_source or (isinstance(part, float) and part > CLOCK_READING)))

    def _add_array(self, array: Tensor | np.ndarray, is_weight: bool) -> None:
        if isinstance(array, Tensor):
            if array.is_meta:
                return
            array = array.dequantize() if array.is_quantized else array.detach().to_dense()
            array = array.cpu().contiguous().view(-1).view(torch.uint8).numpy()
        if not array.dtype.hasobject:
            (self.weights if is_weight else self.data).update(np.ascontiguousarray(array).view(np.uint8).data)
            self.has_weights |= is_weight

    def _add_network(self, network: nn.Module) -> None:
        self.data.update(type(network).__name__.encode())
        if hasattr(network, "_weight_bias"):  # quantization packs them
            for packed in network._weight_bias():  # type: ignore[operator]
                if isinstance(packed, Tensor):
                    self._add_array(packed, is_weight=True)
        own = _is_users(type(network))
        for name, value in vars(network).items():
            # A library's strings and dicts say where the model came from.
            if name != "training" and not name.startswith("_") and (own or not isinstance(value, str | dict)):
                self.add(value, not isinstance(value, str))
        hooks = (*network._forward_pre_hooks.values(), *network._forward_hooks.values())
        self.add([*network.parameters(False), *network.buffers(False), *network.children(), *hooks, type(network)])

    def _parts(self, value: Any) -> Iterator[Any]:
        attributes = getattr(value, "__dict__", {})
        if isinstance(attributes.get("identity"), Mapping | str):
            yield [attributes["identity"]]
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__self__, value.__func__)
        elif isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, type):
            yield from (part for kind in filter(_is_users, value.__mro__) for part in _named(vars(kind)))
        elif isinstance(value, ModuleType):
            yield from _named(attributes) if is_own(value) else ()
        elif _is_users(type(value)) or type(value).__module__.partition(".")[0] in OUR_PACKAGES:
            yield from (*_named(attributes), type(value))
        else:  # such as a library's pipeline, or a function behind its decorator
            yield from (part for part in attributes.values() if isinstance(part, nn.Module | Tensor))
            yield attributes.get("__wrapped__")

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        yield vars(function).get("__wrapped__")
        if not _is_users(function):
            return
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # not yet assigned
                continue
        pending = [function.__code__]
        while pending:
            code = pending.pop()
            pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            constants = [
                sorted(c, key=repr) if isinstance(c, frozenset) else c
                for c in code.co_consts
                if not isinstance(c, CodeType)
            ]
            self.code.update(code.co_code + repr([code.co_names, constants]).encode())
            yield from (function.__globals__[name] for name in code.co_names if name in function.__globals__)


def _is_users(definition: type | FunctionType) -> bool:
    module = definition.__module__
    return module not in sys.modules or is_own(sys.modules[module])


def _named(attributes: Mapping[str, Any]) -> list[Any]:
    return [value for name, value in attributes.items() if name == "__call__" or not name.startswith("__")]
