"""Classifiers by name: `MODEL` or `MODEL@size=PX`."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from apt_plugin.models.classifier import Classifier, Sealed, as_module
from apt_plugin.models.files import load_file
from apt_plugin.models.functions import FunctionModel, takes_pictures
from apt_plugin.models.hints import FILE_KINDS, NO_HINTS, Hints
from apt_plugin.models.names import split_size
from apt_plugin.models.processors import Reframe, differentiable_twin
from plugin_runs.errors import InputError, loading, require
from plugin_runs.seeding import all_random_state_private
from plugin_runs.user_code import load_object

TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


class _TransformersLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pixel_values=images).logits


def load_model(name: str, device: torch.device | str = "cpu", hints: Hints = NO_HINTS) -> nn.Module:
    """A timm or transformers name or folder, or a `clip:`, `python:`, `timm:`, `onnx:` or `export:` spec.

    It takes NCHW images in [0, 1], and resizes them to its own size.
    """
    source, size = split_size(name)
    with loading(f"model {name!r}"), all_random_state_private():
        if source.startswith("python:"):
            found = load_object(source.removeprefix("python:"))
            is_builder = callable(found) and not isinstance(found, nn.Module | torch.export.ExportedProgram)
            model = from_object(found() if is_builder and not takes_pictures(found) else found, hints)
        elif source.startswith(FILE_KINDS):
            model, size = load_file(source, replace(hints, size=size or hints.size)), None
        elif source.startswith("clip:"):
            from apt_plugin.models.zero_shot import zero_shot

            names = [[name.replace("_", " ") for name in hints.class_names]] if hints.class_names else []
            model = zero_shot(source.removeprefix("clip:"), *names)
        else:
            timm_name = _timm_name(source)
            model = _load_timm(timm_name) if timm_name else _load_transformers(source)
        if size and isinstance(model, Classifier) and model.any_size:
            model.size = (size, size)
        elif size:
            model = Classifier(model, size=size)
        return model.to(device).eval()


def from_object(found: Any, hints: Hints) -> nn.Module:
    return FunctionModel(found, hints) if takes_pictures(found) else as_module(found)


def input_size(model: nn.Module) -> tuple[int, int] | None:
    """The height and width at which its network receives pictures, if we can tell."""
    for part in model.modules():
        if isinstance(part, Classifier) and part.size:
            return part.size
        if isinstance(part, Reframe):
            return part.side, part.side
        if isinstance(part, Sealed) and all(part.sides):
            return part.sides[0] or 0, part.sides[1] or 0
    return None


def full_name(name: str) -> str:
    """A bare timm name gets its default tag, and a file its whole path."""
    source, size = split_size(name)
    if size:
        return f"{full_name(source)}@size={size}"
    if name.startswith("python:"):
        file, _, attribute = name.removeprefix("python:").rpartition(":")
        return f"python:{Path(file).expanduser().resolve()}:{attribute}"
    if _timm_name(name) != name or ":" in name:
        return name
    import timm

    if not timm.is_model(name):
        raise InputError(f"unknown model {name!r}: not a timm or transformers name, or a spec such as python:FILE:NAME")
    with loading(f"model {name!r}"):
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    return f"{config.architecture}.{config.tag}" if config and config.tag else name


def _timm_name(name: str) -> str | None:
    """None for a transformers model."""
    if (config := Path(name, "config.json")).is_file():
        with loading(str(config)):
            settings = json.loads(config.read_bytes())
        return f"local-dir:{name}" if "architecture" in settings and "model_type" not in settings else None
    if name.startswith("timm/"):
        return f"hf-hub:{name}"
    return name if name.startswith(TIMM_SOURCES) or "/" not in name else None


def _load_timm(name: str) -> Classifier:
    import timm

    with torch.device("meta"):
        outline: Any = timm.create_model(full_name(name))
    # These can resample their positions for views of other sizes.
    is_vit = type(outline) is timm.models.VisionTransformer and type(outline.patch_embed) is timm.layers.PatchEmbed
    options: dict[str, Any] = {"dynamic_img_size": True} if is_vit else {}
    network: Any = timm.create_model(full_name(name), pretrained=True, **options)
    config = network.pretrained_cfg
    any_size = is_vit or not config.get("fixed_input_size")
    return Classifier(network, config["mean"], config["std"], tuple(config["input_size"][1:]), any_size)


def _load_transformers(name: str) -> nn.Module:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    logging.getLogger(AutoImageProcessor.__module__).addFilter(_is_about_more_than_speed)
    processor = AutoImageProcessor.from_pretrained(name, use_fast=False)
    network, report = AutoModelForImageClassification.from_pretrained(name, output_loading_info=True)
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    require(not missing, f"{name!r} is not a trained image classifier: it has no weights for {', '.join(missing[:3])}")
    return nn.Sequential(differentiable_twin(name, processor), _TransformersLogits(network))


def _is_about_more_than_speed(record: logging.LogRecord) -> bool:
    """transformers advises its fast processor, which is not the user's to choose here."""
    return not record.getMessage().startswith("Fast image processor class")
