"""The outsider, who has pictures of the classes and public models, and nothing of the model that is audited."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from more_itertools import map_reduce
from torch import Tensor, nn
from tqdm import tqdm

from apt_plugin.attack.losses import soft_margin_loss
from apt_plugin.attack.methods import METHODS, Method
from apt_plugin.attack.transforms import ScheduledTransform, Transform
from apt_plugin.data.classes import index_of_name, read_class_names
from apt_plugin.data.examples import Example
from apt_plugin.data.pictures import Frame
from apt_plugin.models.classifier import Ensemble
from apt_plugin.models.heads import Fit, fit_heads, load_backbone
from apt_plugin.models.loading import load_model
from apt_plugin.models.named import on_device
from apt_plugin.models.victims import Filter
from apt_plugin.runs.audit.options import EXPECTING, FILTERS
from apt_plugin.runs.audit.subject import own_names, read_labelled
from apt_plugin.runs.options import TRIO
from apt_plugin.torchattacks import APT
from plugin_runs.errors import require
from plugin_runs.hardware import choose_device

METHOD = METHODS["strong"]
# A fitted head lets go of a picture's own class long before other models do.
FOR_FITTED_HEADS = replace(METHOD, loss=partial(soft_margin_loss, rival_weight=0.3), own_class_weight=0.8)
MOST_PER_CLASS = 20  # pictures. More hardly move a class's mean
WARM_UP, TIMED_STEPS = 3, 6  # whole rounds of three surrogates


def fit_surrogates(
    data: str | Path,
    classes: str | Path | Sequence[str] | None = None,
    backbones: Sequence[str | nn.Module] = TRIO,
    device: str = "auto",
) -> list[nn.Module]:
    """Public models with heads for the classes of `data`, which is a folder of class folders, or a table.

    The classes are in the order of `classes`, or else sorted, as in torchvision's `ImageFolder`. A backbone may be a
    module in eval mode that returns features.
    """
    examples, where = read_labelled(data), choose_device(device)
    names = read_class_names(classes) if classes else own_names(examples)
    labels = [e.label if isinstance(e.label, int) else index_of_name(str(e.label), names, len(names)) for e in examples]
    missing = sorted(set(range(len(names) or max(labels))) - set(labels))
    require(not missing, f"{data} has no pictures of the classes {[names[c] if names else c for c in missing[:5]]}")
    return fit(load_backbones(backbones, where), examples, labels, Frame(), where).surrogates


def load_backbones(
    backbones: Sequence[str | nn.Module], device: torch.device, own_heads: bool = False
) -> list[nn.Module]:
    require(not any(getattr(one, "training", False) for one in backbones), "a backbone is training; call its eval()")
    loader: Any = load_model if own_heads else load_backbone
    return [loader(one, device) if isinstance(one, str) else on_device(device, one) for one in backbones]


def fit(
    backbones: Sequence[nn.Module],
    examples: Sequence[Example],
    labels: Sequence[int],
    frame: Frame,
    device: torch.device,
) -> Fit:
    classes = map_reduce(zip(examples, labels, strict=True), lambda pair: pair[1])
    pairs = [pair for members in classes.values() for pair in members[:MOST_PER_CLASS]]
    pictures = (frame.read(e.path) for e, _ in tqdm(pairs, "fitting surrogates", unit="picture", leave=False))
    return fit_heads(backbones, pictures, [label for _, label in pairs], device)


@dataclass(frozen=True)
class _Through(ScheduledTransform):
    """The method's views, of what a filter leaves."""

    stage: Filter

    def at(self, step: int, steps: int, eps: float) -> Transform:
        view: Any = METHOD.transform_at(step, steps, eps)
        return lambda images: view(self.stage(images))


class Outsider:
    """`classes` lists the model's index for each of the surrogates' outputs."""

    def __init__(self, surrogates: Sequence[nn.Module], classes: Sequence[int], targeted: bool, method: Method) -> None:
        self._surrogates, self._targeted, self._method = surrogates, targeted, method
        self._places = {index: place for place, index in enumerate(classes)}

    def attack(
        self, attacker: str, images: Tensor, examples: Sequence[Example], eps: int, steps: int, seed: int,
        note_step: Callable[[], object],
    ) -> Tensor:  # fmt: skip
        method = self._method
        for kind in (kind for kind, name in EXPECTING.items() if name == attacker):
            method = replace(method, transform=_Through(Filter(kind, FILTERS[kind])))
        attack = APT(
            list(self._surrogates), eps / 255, steps=steps, method=method, seed=seed, on_step=lambda *_: note_step()
        )
        if self._targeted:
            attack.set_mode_targeted_by_label(quiet=True)
        return attack(images, self._goals(examples))

    @torch.no_grad()
    def fools_surrogates(self, images: Tensor, examples: Sequence[Example]) -> list[bool]:
        found = Ensemble(self._surrogates)(images.expand(-1, 3, -1, -1)).argmax(1).cpu()
        return ((found == self._goals(examples)) == self._targeted).tolist()

    def seconds_per_step(self, attacker: str, images: Tensor, examples: Sequence[Example]) -> float:
        """For one picture."""
        marks: list[float] = []
        self.attack(attacker, images, examples, 1, WARM_UP + TIMED_STEPS, 0, lambda: marks.append(time.perf_counter()))
        return (marks[-1] - marks[-1 - TIMED_STEPS]) / TIMED_STEPS / len(images)

    def _goals(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([self._places[int((e.target if self._targeted else e.label) or 0)] for e in examples])
