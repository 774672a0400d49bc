"""Read pictures as a viewer shows them."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from plugin_runs.errors import loading, require

MAX_PIXELS = 64_000_000
MAX_PICTURES = 100_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


def list_pictures(folder: Path) -> list[Path]:
    """In all its subfolders, linked ones too, without hidden files."""
    require(folder.is_dir(), f"no such folder: {folder}")
    found: list[Path] = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and not _is_run(Path(parent, name))]
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
        require(len(found) <= MAX_PICTURES, f"{folder} has more than the limit of {MAX_PICTURES:,} pictures")
    return sorted(found)


def _is_run(folder: Path) -> bool:
    """A run folder inside the data must not add its own images to it."""
    return (folder / "config.json").is_file() and (folder / "results.jsonl").is_file()


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, with transparency shown on white."""
    if image.mode.startswith("I;16"):  # convert() would clip at 255, leaving a white picture
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: Path | BinaryIO) -> Image.Image:
    with loading(f"image {path}"), Image.open(path) as image:
        require(
            image.width * image.height <= MAX_PIXELS,
            f"{path} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels",
        )
        return to_rgb(ImageOps.exif_transpose(image))


def image_digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
