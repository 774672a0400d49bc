"""A diffusers pipeline, from a hub name, a folder or one checkpoint file."""

import inspect
import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.loaders.single_file_utils import fetch_diffusers_config, load_single_file_checkpoint
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

from plugin_runs.contents import identify
from plugin_runs.errors import loading, require, require_choice
from plugin_runs.folder import fingerprint
from plugin_runs.hardware import has_native_bf16
from plugin_runs.identity import Identity

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def load_pipeline(name: str, device: torch.device, dtype: str | None, lora: str | None, base: str | None) -> Any:
    """On the CPU. `base` is the pipeline whose layout a checkpoint file has."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import peft  # noqa: F401 (diffusers imports it, and it asks for a transformers that flair rules out)
    require_choice("dtype", dtype or "fp32", DTYPES)
    is_file = Path(name).is_file()
    require(is_file or not base, "--diffusion-base is for a checkpoint in one file")
    with loading(f"diffusers pipeline {name!r}"):
        if is_file and not base:
            base = fetch_diffusers_config(load_single_file_checkpoint(name))["pretrained_model_name_or_path"]
        index = diffusers.DiffusionPipeline.load_config(base or name)
        chosen = DTYPES[dtype or default_dtype(index, device)]
        pipeline = _from_file(name, base, index, chosen) if base else _from_folder(name, index, chosen)
    if lora:
        with loading(f"the LoRA {lora!r}"):
            pipeline.load_lora_weights(lora)
        require(any(pipeline.get_list_adapters().values()), f"the LoRA {lora!r} has no weights for this pipeline")
    return pipeline


def default_dtype(index: dict[str, Any], device: torch.device) -> str:
    """UNets were trained for fp16. Transformers, such as Sana's and Qwen-Image's, overflow in it."""
    if device.type != "cuda":
        return "fp32"
    return "fp16" if "unet" in index else "bf16" if has_native_bf16(device) else "fp32"


def pipeline_identity(pipeline: Any) -> Identity:
    def described(part: Any) -> Any:
        if hasattr(part, "get_vocab"):
            return part.get_vocab(), part.model_max_length
        config = getattr(part, "config", part)
        settings = config.to_dict() if hasattr(config, "to_dict") else config
        is_about_origin = ("_", "transformers_version", "name_or_path")
        return isinstance(settings, dict) and {k: v for k, v in settings.items() if not k.startswith(is_about_origin)}

    parts = dict(sorted(pipeline.components.items()))
    networks = identify([part for part in parts.values() if isinstance(part, torch.nn.Module)])
    configs = json.dumps({name: described(part) for name, part in parts.items()}, sort_keys=True, default=str)
    return {"weights": networks["weights"], "configuration": fingerprint(networks["data"], configs)}


def _text_to_image_class(index: dict[str, Any]) -> Any:
    """AutoPipelineForText2Image imports every pipeline, and some of those need TorchScript, which PyTorch dropped."""
    family = re.sub("Img2Img|Inpaint|Decoder|Combined|Pipeline", "", index["_class_name"])
    names = (f"{family}CombinedPipeline", f"{family}Pipeline", index["_class_name"])
    found = next((getattr(diffusers, name) for name in names if hasattr(diffusers, name)), None)
    require(
        found and "prompt" in inspect.signature(found.__call__).parameters,
        f"{index['_class_name']} is none of diffusers' text-to-image pipelines",
    )
    return found


def _from_folder(name: str, index: dict[str, Any], dtype: torch.dtype) -> Any:
    load = _text_to_image_class(index).from_pretrained
    try:
        return load(name, torch_dtype=dtype)
    except OSError:
        for variant in ("fp16", "bf16"):  # some folders have no other weights
            with suppress(OSError, ValueError):
                return load(name, torch_dtype=dtype, variant=variant)
        raise


def _from_file(file: str, base: str, index: dict[str, Any], dtype: torch.dtype) -> Any:
    given = {}
    if index.get("safety_checker", [None])[0]:  # diffusers would leave it out
        given["safety_checker"] = StableDiffusionSafetyChecker.from_pretrained(base, subfolder="safety_checker").to(
            dtype
        )
    return _text_to_image_class(index).from_single_file(file, config=base, torch_dtype=dtype, **given)
