"""A model as a run uses it: with its name, its identity, and its predictions for pictures."""

import copy
from collections.abc import Sequence
from itertools import chain

import torch
from PIL import Image
from torch import Tensor, nn

from apt_plugin.data.pictures import to_batch
from apt_plugin.models.classifier import as_module
from apt_plugin.models.loading import split_size
from apt_plugin.models.readout import Readout
from apt_plugin.models.victims import full_victim_name, load_victim, split_defence
from plugin_runs.contents import identify
from plugin_runs.errors import ExampleError, InputError, loading
from plugin_runs.identity import ANSWERS, TOLERANCE
from plugin_runs.seeding import all_random_state_private

Model = str | nn.Module
KEPT_ANSWERS = 32
CPU_TOLERANCE, GPU_TOLERANCE = 1e-4, 1e-2  # a GPU's convolutions round to TF32


def name_of(model: Model) -> str:
    return full_victim_name(model) if isinstance(model, str) else str(getattr(model, "name", type(model).__name__))


def bare_name(name: str) -> str:
    """Without its size and its defence."""
    return split_size(split_defence(name)[0])[0]


def _on(device: torch.device, model: nn.Module) -> nn.Module:
    """The caller's own module stays where it is."""
    is_there = all(tensor.device == device for tensor in chain(model.parameters(), model.buffers()))
    return model if is_there else copy.deepcopy(model).to(device)


class NamedModel:
    """`mode` is Pillow's, for the pictures that it takes."""

    def __init__(self, model: Model, size: int, device: torch.device) -> None:
        self.name, self.device = name_of(model), device
        self.module = load_victim(model, device) if isinstance(model, str) else _on(device, as_module(model))
        source = bare_name(self.name)
        self.identity = identify(self.module, source.removeprefix("python:") if source.startswith("python:") else None)
        self._dtype = next((w.dtype for w in self.module.parameters() if w.is_floating_point()), torch.float32)
        answers = self._probe(size)
        self.classes = len(answers)
        # They show what no walk finds, such as a constant that was read from a file.
        self.identity[ANSWERS] = answers[:KEPT_ANSWERS].nan_to_num(0, 0, 0).tolist()
        self.identity[TOLERANCE] = CPU_TOLERANCE if device.type == "cpu" else GPU_TOLERANCE

    def logits(self, pictures: Sequence[Image.Image]) -> Tensor:
        batch = to_batch([picture.convert(self.mode) for picture in pictures], self.device)
        with torch.no_grad(), all_random_state_private():
            return self._readout(self.module, batch.to(self._dtype))

    def predict(self, pictures: Sequence[Image.Image]) -> list[int]:
        logits = self.logits(pictures)
        if logits.shape[1] != self.classes:
            raise ExampleError(f"model {self.name!r} returned {logits.shape[1]} classes, and before {self.classes}")
        if not logits.amax(1).isfinite().all():  # minus infinity alone is how some models rule a class out
            raise ExampleError(f"model {self.name!r} returned NaN or infinite logits")
        return logits.argmax(1).tolist()

    def _probe(self, size: int) -> Tensor:
        ramp = Image.linear_gradient("L")
        picture = Image.merge("RGB", [ramp, ramp.rotate(90), Image.radial_gradient("L")]).resize((size, size))
        errors = []
        for self.mode in ("RGB", "L"):
            self._readout = Readout()
            try:
                return self.logits([picture])[0]
            except Exception as error:
                errors.append(error)
        if isinstance(errors[0], InputError):
            raise InputError(f"model {self.name!r}, on {size} px images: {errors[0]}")
        with loading(f"model {self.name!r} for {size} px images, which --size sets"):
            raise errors[0]
