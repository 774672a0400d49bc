"""One attacked picture, as a page shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import ImageChops

from apt_plugin.data.classes import IMAGENET_CLASSES, imagenet_names
from plugin_runs.folder import Record, RunFolder
from plugin_runs.page import thumbnail

ILLUSTRATED = 24  # each has three pictures to read and compress


def class_names(config: Mapping[str, Any], records: Sequence[Record] = ()) -> Sequence[str]:
    """Older runs did not record their class folders, but their pictures' names begin with them."""
    if names := config.get("class_names"):
        return list(names)
    models = [model for record in records[:1] for model in record["predictions"]]
    if config["classes"] == IMAGENET_CLASSES and not (models and all(m.startswith("python:") for m in models)):
        return imagenet_names()
    pairs = {(record["label"], record["id"].rpartition("/")[0].partition("/")[0]) for record in records}
    folders = dict(pairs) if 1 < len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}) else {}
    return [folders.get(index) or f"class {index}" for index in range(config["classes"])]


def pictures_of(folder: RunFolder, record: Record, eps: int) -> dict[str, Any]:
    clean, adversarial = folder.image(record["clean_image"]), folder.image(record["image"])
    magnification = max(1, 127 // eps)
    difference = ImageChops.subtract(adversarial, clean, 1 / magnification, 128)
    pictures = {"clean": clean, "adversarial": adversarial, "difference": difference}
    return {name: thumbnail(picture) for name, picture in pictures.items()} | {"magnification": magnification}
