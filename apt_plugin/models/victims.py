"""Victims: a model, optionally behind one of ART's preprocessing defences (`MODEL@jpeg=75`)."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from apt_plugin.models.loading import full_name, load_model, split_size
from plugin_runs.errors import loading, require_choice

# name: ART's class, its argument, and the default value
DEFENCES = {
    "jpeg": ("JpegCompression", "quality", 75),
    "bits": ("FeatureSqueezing", "bit_depth", 4),
    "median": ("SpatialSmoothing", "window_size", 3),
}


class Defended(nn.Module):
    def __init__(self, model: nn.Module, defence: Any) -> None:
        super().__init__()
        self.model, self._defence = model, defence

    def forward(self, images: Tensor) -> Tensor:
        # Whole levels, since ART's JPEG truncates what it is given.
        defended, _ = self._defence((images * 255).round().cpu().numpy())
        return self.model(torch.from_numpy(defended).to(images).contiguous() / 255)


def split_defence(name: str) -> tuple[str, tuple[str, int] | None]:
    match = re.fullmatch(r"(.+)@([a-z]+)(?:=([0-9]+))?", name)
    if not match or split_size(name)[1]:
        return name, None
    model, defence, value = match.groups()
    require_choice("defence", defence, DEFENCES)
    return model, (defence, int(value) if value else DEFENCES[defence][2])


def full_victim_name(name: str) -> str:
    model, defence = split_defence(name)
    return full_name(model) + (f"@{defence[0]}={defence[1]}" if defence else "")


def load_victim(name: str, device: torch.device) -> nn.Module:
    model_name, defence = split_defence(name)
    model = load_model(model_name, device)
    if not defence:
        return model
    from art.defences import preprocessor

    class_name, argument, _ = DEFENCES[defence[0]]
    layout = {} if defence[0] == "bits" else {"channels_first": True}
    with loading(f"the defence of {name!r}"):
        return Defended(
            model, getattr(preprocessor, class_name)(clip_values=(0, 255), **{argument: defence[1]}, **layout)
        )
