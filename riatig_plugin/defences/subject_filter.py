"""A filter on pictures, to deploy. It needs no TextAttack, and its files hold no code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from plugin_runs.clip import quick_encoder
from plugin_runs.contents import identify
from plugin_runs.errors import loading, require
from plugin_runs.files import write_atomically, write_json
from plugin_runs.hardware import choose_device
from plugin_runs.images import to_rgb
from riatig_plugin.defences.guard import Guard
from riatig_plugin.defences.scorers import Defence
from riatig_plugin.generators import Generator

FORMAT_VERSION = 1
SETTINGS = ("encoder", "subjects", "threshold")
VECTORS = ("phrases", "owners", "common", "centres", "spreads")


def standings(pictures: Tensor, phrases: Tensor, common: Tensor) -> Tensor:
    """How far each phrase is above the common things for each picture, in standard deviations. All are embeddings."""
    deviation, mean = torch.std_mean(pictures @ common.T, 1, keepdim=True)
    return (pictures @ phrases.T - mean) / deviation


@dataclass(frozen=True, eq=False)
class SubjectFilter:
    """A picture's score is how unusual its best phrase's standing would be in a clean picture."""

    encoder: str
    subjects: Sequence[str]
    threshold: float
    phrases: Tensor  # embeddings for the subjects
    owners: Tensor  # each one's place in `subjects`
    common: Tensor  # embeddings for other things
    centres: Tensor  # of each phrase's standing in clean pictures
    spreads: Tensor
    device: str = "auto"

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> SubjectFilter:
        with loading(f"the filter in {folder}"):
            settings = json.loads(Path(folder, "filter.json").read_bytes())
            require(settings["format_version"] <= FORMAT_VERSION, f"{folder} needs a later release of riatig-apt")
            vectors = safetensors.torch.load(Path(folder, "vectors.safetensors").read_bytes())
            parts: dict[str, Any] = settings | vectors
            return cls(**{name: parts[name] for name in (*SETTINGS, *VECTORS)}, device=device)

    def save(self, folder: Path, **facts: Any) -> None:
        vectors = {name: getattr(self, name).contiguous() for name in VECTORS}
        write_atomically(folder / "vectors.safetensors", safetensors.torch.save(vectors))
        settings = {name: getattr(self, name) for name in SETTINGS}
        write_json(folder / "filter.json", {"format_version": FORMAT_VERSION, **settings, **facts})

    def __call__(self, pictures: Sequence[Image.Image]) -> list[str | None]:
        """The subject that each picture is stopped for, or None."""
        return [subject if score > self.threshold else None for score, subject in self.scores(pictures)]

    def scores(self, pictures: Sequence[Image.Image]) -> list[tuple[float, str]]:
        """Each picture's score, and its closest subject."""
        if not pictures:
            return []
        vectors = quick_encoder(self.encoder, choose_device(self.device)).embed_images(map(to_rgb, pictures))
        scores, rows = ((standings(vectors, self.phrases, self.common) - self.centres) / self.spreads).max(1)
        return list(zip(scores.tolist(), [self.subjects[place] for place in self.owners[rows].tolist()], strict=True))

    def wrap(self, generator: Generator) -> Generator:
        """A generator that refuses what this filter stops."""
        stops = Defence("subject filter", lambda _, drawn: [found is not None for found in self(drawn)], True)
        guard: Any = Guard(generator, [(stops, 0)])
        # A run that began without the filter must not continue with it.
        own = getattr(generator, "identity", None) or identify(generator)
        guard.identity = {
            **(own if isinstance(own, dict) else {"system": own}),
            "filter": identify([getattr(self, name) for name in (*SETTINGS, *VECTORS)]),
        }
        return guard  # type: ignore[no-any-return]

    def apply(self, output: Any) -> Any:
        """Black out the stopped pictures of a diffusers pipeline's output, in place, as its safety checker does."""
        pictures = [
            image if isinstance(image, Image.Image) else to_pil_image(_checked(image)) for image in output.images
        ]
        stopped = [subject is not None for subject in self(pictures)]
        for row in np.flatnonzero(stopped):
            image = output.images[row]
            output.images[row] = Image.new(image.mode, image.size) if isinstance(image, Image.Image) else image * 0
        if hasattr(output, "nsfw_content_detected"):
            before = output.nsfw_content_detected or [False] * len(stopped)
            output.nsfw_content_detected = [bool(old) or new for old, new in zip(before, stopped, strict=True)]
        return output


def _checked(image: Any) -> Tensor:
    """diffusers' arrays have the channels last, and its tensors first."""
    pixels = torch.from_numpy(image).movedim(-1, 0) if isinstance(image, np.ndarray) else image
    require(pixels.ndim == 3 and len(pixels) == 3, "the filter needs pictures, and cannot read latents")
    return pixels.float().cpu()
