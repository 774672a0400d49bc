"""Read pictures as a viewer shows them."""

import hashlib
import mimetypes
import os
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageOps

from plugin_runs.errors import loading, require
from plugin_runs.showing import tell

MAX_PIXELS = 64_000_000
MAX_PICTURES = 100_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
)
UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".psd", ".dcm", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf")


def list_pictures(folder: Path) -> list[Path]:
    """In all its subfolders, linked ones too, without hidden files. Pictures that we cannot read are named."""
    require(folder.is_dir(), f"no such folder: {folder}")
    found: list[Path] = []
    unread: list[str] = []
    for path in _files(folder):
        if path.name.lower().endswith(SUFFIXES):
            found.append(path)
        elif _looks_like_a_picture(path):
            unread.append(path.relative_to(folder).as_posix())
        require(len(found) <= MAX_PICTURES, f"{folder} has more than the limit of {MAX_PICTURES:,} pictures")
    if unread:
        names = ", ".join(unread[:10]) + ", and others" * (len(unread) > 10)
        tell(f"Left out {len(unread)} picture(s) of {folder}: {names}. Save them as .png or .jpg to include them.")
    return sorted(found)


def _files(folder: Path) -> Iterator[Path]:
    """Each real folder is read once. Links come last, so that a picture keeps the name that it really has."""
    root, roots, visited = folder.resolve(), deque([folder]), set()
    while roots:
        for parent, subfolders, names in os.walk(roots.popleft()):
            if (real := Path(parent).resolve()) in visited or real in root.parents:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(
                name for name in subfolders if not _is_hidden(name) and not _is_run(Path(parent, name))
            )
            roots += [link for name in subfolders if (link := Path(parent, name)).is_symlink()]
            yield from (Path(parent, name) for name in sorted(names) if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _looks_like_a_picture(path: Path) -> bool:
    if path.suffix.lower() in UNREAD_SUFFIXES:
        return True
    if kind := mimetypes.guess_type(path)[0]:
        return kind.startswith("image/")
    try:
        with Image.open(path) if path.is_file() else nullcontext() as picture:
            return picture is not None
    except OSError, ValueError, Image.DecompressionBombError:
        return False


def _is_run(folder: Path) -> bool:
    """A run folder inside the data must not add its own images to it."""
    return (folder / "config.json").is_file() and (folder / "results.jsonl").is_file()


def to_rgb(image: Image.Image, name: object = "a picture") -> Image.Image:
    """8-bit RGB, with transparency shown on white."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        import numpy as np  # few pictures need it, and it is slow to import

        levels = np.asarray(image)
        require(not 0 < levels.max() < 256, f"{name} has 16-bit pixels, but all are under 256; save it with 8 bits")
        image = Image.fromarray((levels >> 8).astype(np.uint8))  # convert() would clip at 255, leaving a white picture
    require(
        image.mode not in ("I", "F"),
        f"{name} has 32-bit or floating-point pixels, which do not say where black and white are; save it with 8 bits",
    )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: Path | BinaryIO) -> Image.Image:
    with loading(f"image {path}"), Image.open(path) as image:
        require(
            image.width * image.height <= MAX_PIXELS,
            f"{path} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels",
        )
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image, path)


def image_digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
