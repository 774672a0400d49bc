"""What is audited: the model, the labelled pictures at the size at which it receives them, and their classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from more_itertools import interleave_longest, map_reduce
from PIL import Image
from torch import nn

from apt_plugin.data.classes import HARMLESS_TARGETS, IMAGENET_CLASSES, class_index, imagenet_names, read_class_names
from apt_plugin.data.examples import Example, load_examples
from apt_plugin.data.labelling import draw_targets, folder_indices, settle_classes
from apt_plugin.data.pictures import Frame
from apt_plugin.models.functions import FunctionModel
from apt_plugin.models.hints import Hints
from apt_plugin.models.loading import input_size
from apt_plugin.models.named import Model, NamedModel, load, name_of
from apt_plugin.runs.audit.options import AuditOptions
from plugin_runs.errors import InputError, require
from plugin_runs.folder import derive_seed


@dataclass(frozen=True)
class Subject:
    model: NamedModel
    frame: Frame
    names: Sequence[str]  # of the classes, in the model's order. With none, they are ImageNet's or have only numbers
    examples: Sequence[Example]  # all of them, with the classes taking turns
    present: Sequence[int]  # the classes that have pictures, in an order that does not depend on the model

    def read(self, example: Example) -> Image.Image:
        return self.frame.read(example.path).convert(self.model.mode)

    @property
    def is_imagenet(self) -> bool:
        return not self.names and self.model.classes == IMAGENET_CLASSES

    @cached_property
    def shown_names(self) -> Sequence[str]:
        return self.names or (imagenet_names() if self.is_imagenet else list(map(str, range(self.model.classes))))

    def first_of_each_class(self, count: int) -> list[list[Example]]:
        return [members[:count] for members in map_reduce(self.examples, lambda example: example.label).values()]

    def to_attack(self, options: AuditOptions) -> list[Example]:
        if options.untargeted:
            return [replace(example, target=None) for example in self.examples[: options.limit]]
        chosen = [example for example in self.examples if example.label != example.target][: options.limit]
        chosen = draw_targets(chosen, HARMLESS_TARGETS if self.is_imagenet else self.present, options.seed)
        unseen = [] if self.is_imagenet else [int(e.target or 0) for e in chosen if e.target not in self.present]
        require(not unseen, f"the data has no pictures of the target {[self.shown_names[c] for c in unseen[:1]]}")
        return chosen


def read_labelled(data: str | Path, target: int | str | None = None) -> list[Example]:
    """The classes take turns, so that the first of them are a fair sample."""
    examples = load_examples(data, target=target)
    require(examples[0].label is not None, f"{data} has no labels; give a folder for each class, or a table")
    classes = map_reduce(examples, lambda example: str(example.label))
    require(len(classes) > 1, f"{data} has pictures of just one class, {[*classes]}; give two classes or more")
    return list(interleave_longest(*(classes[name] for name in sorted(classes, key=derive_seed))))


def own_names(examples: Sequence[Example]) -> list[str]:
    """In torchvision's order, if the data has names for its classes."""
    labels = {example.label for example in examples}
    return sorted(map(str, labels)) if all(isinstance(label, str) for label in labels) else []


def open_subject(model: Model, examples: Sequence[Example], options: AuditOptions, device: torch.device) -> Subject:
    given = read_class_names(options.classes) if options.classes else []
    names = given or own_names(examples)
    highest = max((e.label for e in examples if isinstance(e.label, int)), default=0)
    hints = Hints(names, len(names) or highest + 1, options.mean, options.std, options.size)
    module = load(model, device, hints)
    named, frame = _fitting(name_of(model), module, examples[0], options.size, device)

    def predict(example: Example) -> int:
        return named.predict([frame.read(example.path)])[0]

    if not given and all(map(str.isdecimal, names)):
        order = folder_indices(examples, named.classes, predict)
        names = sorted(order, key=order.__getitem__)
    elif not given and _are_imagenets(names, named.classes):
        names = []
    require(
        len(names) in (0, named.classes),
        f"the model has {named.classes} classes, but {'--classes' if given else 'the data'} has {len(names)}; "
        "list all of the model's classes, in its order, with --classes",
    )
    settled = settle_classes(examples, named.classes, predict, names)
    present = dict.fromkeys(int(example.label or 0) for example in settled)
    return Subject(named, frame, names, settled, list(present))


def _are_imagenets(names: Sequence[str], classes: int) -> bool:
    try:
        return bool([class_index(name, classes) for name in names])
    except InputError:
        return False


def _fitting(
    name: str, module: nn.Module, example: Example, size: int | None, device: torch.device
) -> tuple[NamedModel, Frame]:
    """A model of unknown size may crop or squash for itself, so it gets whole pictures if it takes them."""
    frame = Frame((size, size) if size else input_size(module))
    shape = frame.read(example.path).size
    if frame.size or isinstance(module, FunctionModel):
        return NamedModel(name, module, shape, device), frame
    side = min(shape)
    try:
        return NamedModel(name, module, (side * 3 // 2, side), device), frame
    except InputError:
        return NamedModel(name, module, (side, side), device), Frame((side, side))
