"""The systems under test. Each is `fn(prompts, seed)`, and returns a picture per prompt, or None if refused."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from plugin_runs.errors import InputError, require
from plugin_runs.user_code import load_object

Generator = Callable[[list[str], int], Sequence[Image.Image | None]]

OPTIONS = {"gallery": {"encoder"}, "diffusers": {"steps", "guidance", "size"}, "python": set()}


def load_generator(spec: str, device: str = "auto", **options: Any) -> Generator:
    """`gallery`, `gallery:DIR`, `diffusers:ID_OR_DIR` or `python:FILE:NAME`."""
    kind, _, argument = spec.partition(":")
    if kind not in OPTIONS or not (argument or spec == "gallery"):
        raise InputError(
            f"unknown generator {spec!r}; use gallery, gallery:DIR, diffusers:ID_OR_DIR or python:FILE:NAME"
        )
    unused = sorted(options.keys() - OPTIONS[kind])
    require(not unused, f"a {kind} generator has no {' or '.join(unused)} setting")
    if kind == "python":
        return load_object(argument)
    if kind == "diffusers":
        from riatig_plugin.generators.diffusion import DiffusersGenerator

        return DiffusersGenerator(argument, device=device, **options)
    from riatig_plugin.generators.gallery import Gallery

    return Gallery(Path(argument).expanduser() if argument else None, device=device, **options)
