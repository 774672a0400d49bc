"""Victims: a model, optionally behind one of ART's preprocessing defences (`MODEL@jpeg=75`)."""

import torch
from torch import Tensor, nn

from apt_plugin.models.hints import Hints
from apt_plugin.models.loading import full_name, load_model
from apt_plugin.models.names import split_defence
from plugin_runs.errors import loading

# name: ART's class, and its argument
DEFENCES = {
    "jpeg": ("JpegCompression", "quality"),
    "bits": ("FeatureSqueezing", "bit_depth"),
    "median": ("SpatialSmoothing", "window_size"),
}


class Filter(nn.Module):
    """One of ART's defences. A gradient passes straight through it."""

    def __init__(self, kind: str, value: int) -> None:
        from art.defences import preprocessor

        super().__init__()
        class_name, argument = DEFENCES[kind]
        layout = {} if kind == "bits" else {"channels_first": True}
        with loading(f"the defence {kind}={value}"):
            self._defence = getattr(preprocessor, class_name)(clip_values=(0, 255), **{argument: value}, **layout)

    def forward(self, images: Tensor) -> Tensor:
        # Whole levels, since ART's JPEG truncates what it is given.
        filtered, _ = self._defence((images.detach() * 255).round().cpu().numpy())
        return torch.from_numpy(filtered).to(images).contiguous() / 255 + (images - images.detach())


def full_victim_name(name: str) -> str:
    model, defence = split_defence(name)
    return full_name(model) + (f"@{defence[0]}={defence[1]}" if defence else "")


def load_victim(name: str, device: torch.device, hints: Hints) -> nn.Module:
    model_name, defence = split_defence(name)
    model = load_model(model_name, device, hints)
    return nn.Sequential(Filter(*defence), model).eval() if defence else model
