"""One model, in the fastest form that agrees with it."""

import copy
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx, nn

from apt_plugin.models.classifier import Classifier, resize
from apt_plugin.models.readout import Readout
from apt_plugin.surrogate.checks import Form, autocast, choose_form
from apt_plugin.surrogate.fusion import fuse
from apt_plugin.surrogate.tracing import trace
from plugin_runs.contents import identify
from plugin_runs.errors import InputError
from plugin_runs.hardware import choose_dtype, is_out_of_memory
from plugin_runs.seeding import private_random_state

logger = logging.getLogger(__name__)

_forms: WeakKeyDictionary[nn.Module, dict[Any, Form]] = WeakKeyDictionary()
_fused: WeakKeyDictionary[nn.Module, tuple[Any, fx.GraphModule]] = WeakKeyDictionary()


class Network:
    """A view of `full_view` pixels reaches the model at its own size, and others in proportion where it allows that."""

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        precision: str,
        preprocess: Callable[[Tensor], Tensor] | None,
        full_view: Sequence[int],
    ) -> None:
        self._preprocess, self._device, self._size = preprocess or nn.Identity(), images.device, images.shape[2:]
        self._model_dtype = next((w.dtype for w in model.parameters() if w.is_floating_point()), images.dtype)
        self._model = bare = _differentiable(model)
        self._scales = [1.0, 1.0]
        if isinstance(bare, Classifier) and bare.any_size and bare.size:
            self._scales = [own / full for own, full in zip(bare.size, full_view, strict=True)]
            self._size, bare = torch.Size(bare.size), copy.copy(bare)
            bare.size = None
        self._input_sizes: dict[torch.Size, torch.Size] = {}
        self._readout = Readout()
        with private_random_state(images.device, seed=0):
            self.classes = self._count_classes(images[:2])
            wanted = choose_dtype(precision, images.device) if self._model_dtype == torch.float32 else torch.float32
            traced, sample = trace(bare), self._inputs(images[:2], self._size).detach()
            key = (traced and traced.code, repr(model), sample.shape, sample.device, precision)
            if key not in (forms := _forms.setdefault(model, {})):
                noise = self._inputs(torch.rand_like(images[:2]), self._size).detach()
                forms[key] = choose_form(bare, traced, noise, sample, wanted, may_widen=precision == "auto")
        self.is_tuned, self.dtype = forms[key]
        self._net = _fused_once(model, traced, self.dtype) if traced and self.is_tuned else bare
        if not self.is_tuned:
            logger.info("%s cannot be fused, so it runs as it is", type(model).__name__)

    def layers(self) -> Iterator[nn.Module]:
        return self._net.modules()

    def own_logits(self, images: Tensor) -> Tensor:
        """The model's own, at its own precision."""
        return self._readout(self._model, self._inputs(images, images.shape[2:]))

    def logits(self, images: Tensor, size: torch.Size) -> Tensor:
        """Of the images, resized to `size`."""
        inputs = self._inputs(images, size)
        with autocast(self._device, self.dtype):
            # Calling a graph prints a traceback for each size that it refuses.
            return self._readout(self._net.forward if self.is_tuned else self._net, inputs)

    def input_size(self, views: Tensor) -> torch.Size:
        """DI enlarges images, which a fixed-size model refuses."""
        if (size := views.shape[2:]) not in self._input_sizes:
            wanted = torch.Size(max(1, round(side * scale)) for side, scale in zip(size, self._scales, strict=True))
            self._input_sizes[size] = wanted if wanted == self._size or self._accepts(views[:2], wanted) else self._size
        return self._input_sizes[size]

    def _inputs(self, images: Tensor, size: torch.Size) -> Tensor:
        return self._preprocess(images if size == images.shape[2:] else resize(images, size)).to(self._model_dtype)

    @torch.no_grad()
    def _count_classes(self, images: Tensor) -> int:
        try:
            return self.own_logits(images).shape[1]
        except (RuntimeError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"the model fails on images of shape {tuple(images.shape[1:])}: {error}") from error

    @torch.no_grad()
    def _accepts(self, images: Tensor, size: torch.Size) -> bool:
        try:
            with private_random_state(self._device, seed=0):
                return self.logits(images, size).shape[1] == self.classes
        except RuntimeError, AssertionError, ValueError:
            return False


def _fused_once(model: nn.Module, traced: fx.GraphModule, dtype: torch.dtype) -> fx.GraphModule:
    """The last call's copy, with the weights that it has packed since, if the model is in every way the same."""
    places = [tensor.data_ptr() for tensor in chain(traced.parameters(), traced.buffers())]
    # An attack changes the copy's layers during a pass, so threads cannot share it.
    key = (traced.code, repr(model), identify(traced), places, dtype, threading.get_ident())
    known = _fused.get(model)
    if not known or known[0] != key:
        known = _fused[model] = key, fuse(traced, dtype)
    return known[1]


def _differentiable(model: nn.Module) -> nn.Module:
    """With respect to its input alone. Tensors that were made in inference mode cannot enter autograd; copies can."""
    if any(tensor.is_inference() for tensor in chain(model.parameters(), model.buffers())):
        model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.requires_grad_(False)
    return model
