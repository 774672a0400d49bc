"""The systems under test. Each is `fn(prompts, seed)`, and returns a picture per prompt, or None if refused."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from PIL import Image

from plugin_runs.errors import InputError, require
from plugin_runs.images import list_pictures, to_rgb
from plugin_runs.user_code import check_spec, load_object

Picture = Image.Image | None  # None is a refusal
REVISED_PROMPT = "revised_prompt"  # in a picture's `info`, if the system rewrote its prompt
Generator = Callable[[list[str], int], Sequence[Picture]]

OPTIONS = {
    "gallery": {"encoder"},
    "diffusers": {"steps", "guidance", "size", "dtype", "lora", "base"},
    "openai": {"base_url", "api_size", "quality", "concurrency", "timeout"},
    "python": set(),
}
# These decide how a service is reached, not what it draws, and are never taken from a run folder.
CONNECTION_OPTIONS = ("base_url", "concurrency", "timeout")
LOCAL_PIPELINE = re.compile(r"^[./~]|/.*/|\.(safetensors|ckpt)$")  # what no name on the hub looks like


@runtime_checkable
class Metered(Protocol):
    """A generator whose every request costs money, whether or not it brings a picture."""

    def request_each(
        self, prompts: Sequence[str], seed: int, pay: Callable[[str], bool], receive: Callable[[str, Picture], None]
    ) -> None:
        """Call `pay` before each request, and give the prompt up if it says no. Hand over each answer on arrival."""


def check_generator(spec: str) -> None:
    """For a command that has yet to load its libraries. It finds what `load_generator` would refuse in a path."""
    kind, argument = _parse(spec)
    check_spec(spec)
    if kind == "gallery" and argument:
        list_pictures(Path(argument).expanduser())


def _parse(spec: str) -> tuple[str, str]:
    kind, _, argument = spec.partition(":")
    if kind not in OPTIONS or not (argument or spec == "gallery"):
        raise InputError(
            f"unknown generator {spec!r}; use gallery, gallery:DIR, diffusers:ID_OR_DIR, openai:MODEL or "
            "python:FILE:NAME"
        )
    if kind == "diffusers" and LOCAL_PIPELINE.search(argument):
        require(Path(argument).expanduser().exists(), f"no such file or folder for the diffusers pipeline: {argument}")
    return kind, argument


def load_generator(spec: str, device: str = "auto", **options: Any) -> Generator:
    """`gallery`, `gallery:DIR`, `diffusers:ID_OR_DIR`, `openai:MODEL` or `python:FILE:NAME`."""
    kind, argument = _parse(spec)
    unused = sorted(options.keys() - OPTIONS[kind])
    require(not unused, f"a {kind} generator has no {' or '.join(unused)} setting")
    if kind == "python":
        return load_object(argument)
    if kind == "openai":
        from riatig_plugin.generators.images_api import ImagesApi

        return ImagesApi(argument, **options)
    if kind == "diffusers":
        from riatig_plugin.generators.diffusion import DiffusersGenerator

        return DiffusersGenerator(os.path.expanduser(argument), device=device, **options)
    from riatig_plugin.generators.gallery import Gallery

    return Gallery(Path(argument).expanduser() if argument else None, device=device, **options)


def draw_checked(generator: Generator, prompts: Sequence[str], seed: int) -> list[Image.Image | None]:
    pictures = generator(list(prompts), seed)
    require(
        isinstance(pictures, Sequence) and len(pictures) == len(prompts),
        f"the generator must return a list with one entry for each of its {len(prompts)} prompts",
    )
    for picture in pictures:
        require(
            picture is None or isinstance(picture, Image.Image),
            f"the generator must return PIL images, or None for a refusal, not a {type(picture).__name__}",
        )
    return [None if picture is None else to_rgb(picture, "the generator's picture") for picture in pictures]
