"""Read pictures as a viewer shows them."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from plugin_runs.errors import loading, require

MAX_PIXELS = 64_000_000


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, with transparency shown on white."""
    if image.mode.startswith("I;16"):  # convert() would clip at 255, leaving a white picture
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: Path) -> Image.Image:
    with loading(f"image {path}"), Image.open(path) as image:
        require(
            image.width * image.height <= MAX_PIXELS,
            f"{path} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels",
        )
        return to_rgb(ImageOps.exif_transpose(image))


def image_digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
