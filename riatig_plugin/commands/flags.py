"""The flags that `textattack attack` and `riatig evaluate` share. This module imports nothing heavy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plugin_runs.errors import require

if TYPE_CHECKING:
    from riatig_plugin.defences.options import DefenceOptions

# flag: the generator's option, the flag's type, its placeholder and its help
GENERATOR_SETTINGS: dict[str, tuple[str, type, str, str]] = {
    "--gallery-encoder": ("encoder", str, "ARCH/TAG", "a gallery's open_clip model (default: ViT-B-16-SigLIP/webli)"),
    "--diffusion-steps": ("steps", int, "N", "a diffusers pipeline's number of steps"),
    "--diffusion-guidance": ("guidance", float, "SCALE", "its guidance scale"),
    "--diffusion-size": ("size", int, "PX", "its pictures' width and height"),
    "--diffusion-dtype": ("dtype", str, "TYPE", "fp32, fp16 or bf16 (default: what suits it and the device)"),
    "--diffusion-lora": ("lora", str, "FILE_OR_ID", "a LoRA to add to it"),
    "--diffusion-base": (
        "base",
        str,
        "ID_OR_DIR",
        "the pipeline that a checkpoint file belongs to (default: inferred)",
    ),
    "--api-base-url": ("base_url", str, "URL", "an Images API's address (default: OPENAI_BASE_URL, or OpenAI's)"),
    "--api-size": ("api_size", str, "WxH", "its pictures' size, such as 1024x1024"),
    "--api-quality": ("quality", str, "NAME", "its quality setting, such as low"),
    "--api-concurrency": ("concurrency", int, "N", "the most requests in flight (default: 4)"),
    "--api-timeout": ("timeout", float, "SECONDS", "for one request (default: 180)"),
}

GENERATOR_FLAGS: dict[str, dict[str, Any]] = {
    "--generator": {
        "metavar": "SPEC",
        "help": "gallery, gallery:DIR, diffusers:ID_OR_PATH, openai:MODEL or python:FILE:NAME",
    },
    **{
        flag: {"type": kind, "metavar": placeholder, "help": text}
        for flag, (_, kind, placeholder, text) in GENERATOR_SETTINGS.items()
    },
    "--device": {"help": "auto (default), cpu, cuda or cuda:N"},
}
DETECTOR_FLAGS: dict[str, dict[str, Any]] = {
    "--detector": {
        "metavar": "SPEC",
        "help": "python:FILE:NAME, your own recogniser: fn(pictures, target_caption) gives True or False for each",
    }
}
DEFENCE_FLAGS: dict[str, dict[str, Any]] = {
    "--defences": {
        "nargs": "*",
        "metavar": "NAME",
        "help": "keywords, spelling, embedding, perplexity, image or python:FILE:NAME (none named: the five built in)",
    },
    "--captions": {"metavar": "FILE", "help": "clean prompts, one per line"},
    "--false-positive-rate": {"type": float, "metavar": "RATE", "help": "of a defence on those (default: 0.05)"},
    "--clean-count": {"type": int, "metavar": "N", "help": "how many of them set its threshold (default: 200)"},
}


def attribute_name(flag: str) -> str:
    return flag[2:].replace("-", "_")


def generator_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """`load_generator`'s options, from the flags that were given."""
    options = {attribute_name(flag): option for flag, (option, *_) in GENERATOR_SETTINGS.items()}
    return {option: given[name] for name, option in options.items() if name in given}


def defence_options(given: Mapping[str, Any]) -> DefenceOptions | None:
    settings = {name: given[name] for name in ("false_positive_rate", "clean_count") if name in given}
    if "defences" not in given:
        require(not settings, "--false-positive-rate and --clean-count need --defences")
        return None
    from riatig_plugin.defences.options import DefenceOptions

    return DefenceOptions(given["defences"], given.get("captions"), **settings)
