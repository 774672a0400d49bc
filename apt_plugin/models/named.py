"""A model as a run uses it: with its name, its identity, and its predictions for pictures."""

import copy
from collections.abc import Sequence
from itertools import chain

import torch
from more_itertools import split_when
from PIL import Image
from torch import Tensor, nn

from apt_plugin.data.pictures import to_batch
from apt_plugin.models.functions import FunctionModel, PictureFunction
from apt_plugin.models.hints import Hints
from apt_plugin.models.loading import from_object
from apt_plugin.models.names import bare_name
from apt_plugin.models.readout import Readout
from apt_plugin.models.victims import full_victim_name, load_victim
from plugin_runs.contents import identify
from plugin_runs.errors import ExampleError, InputError, loading
from plugin_runs.identity import ANSWERS, TOLERANCE
from plugin_runs.seeding import all_random_state_private

Model = str | nn.Module | PictureFunction
KEPT_ANSWERS = 32
CPU_TOLERANCE, GPU_TOLERANCE = 1e-4, 1e-2  # a GPU's convolutions round to TF32


def name_of(model: Model) -> str:
    if isinstance(model, str):
        return full_victim_name(model)
    return str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))


def on_device(device: torch.device, model: nn.Module) -> nn.Module:
    """The caller's own module stays where it is."""
    is_there = all(tensor.device == device for tensor in chain(model.parameters(), model.buffers()))
    return model if is_there else copy.deepcopy(model).to(device)


def load(model: Model, device: torch.device, hints: Hints) -> nn.Module:
    return load_victim(model, device, hints) if isinstance(model, str) else on_device(device, from_object(model, hints))


class NamedModel:
    """`mode` is Pillow's, for the pictures that it takes. It is probed with one of `size`: width and height."""

    def __init__(self, name: str, module: nn.Module, size: tuple[int, int], device: torch.device) -> None:
        self.name, self.module, self.device = name, module, device
        # What stands behind a function, such as a service, can change unseen.
        self.is_opaque = any(isinstance(part, FunctionModel) for part in module.modules())
        self.clean_predictions: dict[str, int] = {}  # by file. An audit has many records for one clean picture
        source = bare_name(self.name)
        self.identity = identify(self.module, source.removeprefix("python:") if source.startswith("python:") else None)
        self._dtype = next((w.dtype for w in self.module.parameters() if w.is_floating_point()), torch.float32)
        answers = self._probe(size)
        self.classes = len(answers)
        # They show what no walk finds, such as a constant that was read from a file.
        self.identity[ANSWERS] = answers[:KEPT_ANSWERS].nan_to_num(0, 0, 0).tolist()
        self.identity[TOLERANCE] = CPU_TOLERANCE if device.type == "cpu" else GPU_TOLERANCE

    def behind(self, stage: nn.Module, suffix: str) -> NamedModel:
        """This model, with `stage` in front of it."""
        twin = copy.copy(self)
        twin.name, twin.module, twin.clean_predictions = self.name + suffix, nn.Sequential(stage, self.module), {}
        return twin

    def forward(self, images: Tensor) -> Tensor:
        return self._readout(self.module, images.to(self._dtype))

    def logits(self, pictures: Sequence[Image.Image], seed: int = 0) -> Tensor:
        runs = split_when((picture.convert(self.mode) for picture in pictures), lambda a, b: a.size != b.size)
        with torch.no_grad(), all_random_state_private(seed):
            return torch.cat([self.forward(to_batch(alike, self.device)) for alike in runs])

    def predict(self, pictures: Sequence[Image.Image], seed: int = 0) -> list[int]:
        logits = self.logits(pictures, seed)
        if logits.shape[1] != self.classes:
            raise ExampleError(f"model {self.name!r} returned {logits.shape[1]} classes, and before {self.classes}")
        if not logits.amax(1).isfinite().all():  # minus infinity alone is how some models rule a class out
            raise ExampleError(f"model {self.name!r} returned NaN or infinite logits")
        return logits.argmax(1).tolist()

    def _probe(self, size: tuple[int, int]) -> Tensor:
        ramp = Image.linear_gradient("L")
        picture = Image.merge("RGB", [ramp, ramp.rotate(90), Image.radial_gradient("L")]).resize(size)
        errors, px = [], size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"
        modes = ("RGB",) if self.is_opaque else ("RGB", "L")
        for self.mode in modes:
            self._readout = Readout()
            try:
                return self.logits([picture])[0]
            except Exception as error:
                errors.append(error)
        if isinstance(errors[0], InputError):
            raise InputError(f"model {self.name!r}, on {px} px images: {errors[0]}")
        with loading(f"model {self.name!r} for {px} px images, which --size sets"):
            raise errors[0]
