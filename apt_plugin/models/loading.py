"""Classifiers that take images in [0, 1]: loading by name, normalization and ensembles."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plugin_runs.errors import InputError, loading, require
from plugin_runs.user_code import load_object


class Classifier(nn.Module):
    """A network behind its own normalization and, if it has a fixed input `size`, an antialiased resize."""

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        size: int | tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.size = network, size
        device = next((weight.device for weight in network.parameters()), None)
        self.mean = nn.Buffer(torch.tensor(mean, device=device).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std, device=device).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.network((images - self.mean) / self.std)


class Ensemble(nn.Module):
    """The mean of the members' logits."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images).float() for member in self.members]).mean(0)


class _TransformersLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pixel_values=images).logits


def as_module(model: Any) -> nn.Module:
    """The model itself, or the ensemble of a list of models."""
    if isinstance(model, list | tuple | nn.ModuleList):
        require(len(model), "the list of models is empty")
        members = [as_module(member) for member in model]
        return members[0] if len(members) == 1 else Ensemble(members)
    require(
        not isinstance(model, Mapping),
        "the model is a state dict; build the network, call its load_state_dict, and pass the network",
    )
    require(isinstance(model, nn.Module), f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    return model


def load_model(name: str, device: torch.device | str = "cpu") -> nn.Module:
    """A timm name, a transformers name or folder, or `python:FILE:NAME`, in eval mode."""
    with loading(f"model {name!r}"):
        if name.startswith("python:"):
            found = load_object(name.removeprefix("python:"))
            model = as_module(found() if callable(found) and not isinstance(found, nn.Module) else found)
        elif _is_transformers_name(name):
            model = _load_transformers(name)
        else:
            model = _load_timm(name)
    return model.to(device).eval()


def model_identity(name: str) -> str:
    """One name for one set of weights: a bare timm name stands for its default tag."""
    if name.startswith("python:"):
        file, _, attribute = name.removeprefix("python:").rpartition(":")
        return f"python:{Path(file).expanduser().resolve()}:{attribute}"
    if _is_transformers_name(name) or ":" in name:
        return name
    import timm

    if not timm.is_model(name):
        raise InputError(f"unknown model {name!r}: not a timm name, a transformers name or python:FILE:NAME")
    with loading(f"model {name!r}"):
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    return f"{config.architecture}.{config.tag}" if config and config.tag else name


def _is_transformers_name(name: str) -> bool:
    return not name.startswith(("hf-hub:", "hf_hub:", "local-dir:")) and (
        "/" in name or Path(name, "config.json").is_file()
    )


def _load_timm(name: str) -> Classifier:
    import timm

    network: Any = timm.create_model(model_identity(name), pretrained=True)
    config = network.pretrained_cfg
    size = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None
    return Classifier(network, config["mean"], config["std"], size)


def _load_transformers(name: str) -> Classifier:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(name, use_fast=False)
    network, report = AutoModelForImageClassification.from_pretrained(name, output_loading_info=True)
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    require(not missing, f"{name!r} is not a trained image classifier: it has no weights for {', '.join(missing[:3])}")
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ((0.0,), (1.0,))
    return Classifier(_TransformersLogits(network), mean, std, getattr(network.config, "image_size", None))
