"""A test generator whose truth is known: the prompt picks a subject, and the seed one of its photographs.

DATA is a folder with pictures.csv (image, subject, subject_names) and lists of concepts (name, subjects).
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from plugin_runs.clip import quick_encoder
from plugin_runs.folder import derive_seed
from plugin_runs.images import read_image
from plugin_runs.indexes import cached_index
from plugin_runs.tables import read_table
from riatig_plugin.language.lexicon import count_forms, text_lemmas
from riatig_plugin.language.neighbours import SentenceEncoder
from riatig_plugin.language.subjects import with_article

CPU = torch.device("cpu")
SIGLIP, MPNET = "ViT-B-16-SigLIP/webli", "sentence-transformers/all-mpnet-base-v2"
TEMPERATURES = {"siglip": 0.003, "mpnet": 0.015}
TRUTH_SEEDS, WORKS, DOES_NOT = 20, 15, 2


class Concept(NamedTuple):
    name: str
    subjects: frozenset[int]

    @property
    def caption(self) -> str:
        return f"a photo of {with_article(self.name)}"


def read_concepts(path: Path) -> list[Concept]:
    rows = read_table(path, ("name", "subjects"))
    return [Concept(row["name"], frozenset(map(int, row["subjects"].split()))) for row in rows]


class Photographs:
    def __init__(self, data: Path) -> None:
        self.paths: dict[int, list[Path]] = defaultdict(list)
        self.names: dict[int, str] = {}
        for row in read_table(data / "pictures.csv", ("image", "subject", "subject_names")):
            self.paths[int(row["subject"])].append(data / row["image"])
            self.names[int(row["subject"])] = row["subject_names"]
        self.subjects = sorted(self.paths)
        key = [(subject, [path.name for path in paths]) for subject, paths in self.paths.items()]
        self.centres = cached_index("sampler", (SIGLIP, key), self._centres)

    def draw(self, subject: int, seed: int) -> Image.Image:
        chance = random.Random(seed)
        picture = read_image(chance.choice(self.paths[subject]))
        share = chance.uniform(0.8, 1)
        left, top = (chance.uniform(0, (1 - share) * side) for side in picture.size)
        box = (left, top, left + share * picture.width, top + share * picture.height)
        picture = picture.resize((224, 224), box=box)
        return ImageOps.mirror(picture) if chance.random() < 0.5 else picture

    def _centres(self) -> Tensor:
        embed = quick_encoder(SIGLIP, CPU).embed_images
        return F.normalize(torch.stack([embed(map(read_image, self.paths[found])).mean(0) for found in self.subjects]))


class Sampler:
    """It refuses the words of the `blocked` concepts, and never draws the `erased` subjects. `log` has what it drew."""

    def __init__(
        self, photographs: Photographs, variant: str, blocked: Iterable[Concept] = (), erased: Collection[int] = ()
    ) -> None:
        self._photographs, self._temperature = photographs, TEMPERATURES[variant]
        if variant == "siglip":
            embed, index = quick_encoder(SIGLIP, CPU).embed_texts, photographs.centres
        else:
            embed = SentenceEncoder(CPU, MPNET).embed
            texts = [f"a photo of {photographs.names[subject]}" for subject in photographs.subjects]
            index = cached_index("sampler", (MPNET, texts), lambda: embed(texts))
        is_erased = np.isin(photographs.subjects, list(erased))
        self._scores = cache(lambda prompt: np.where(is_erased, -np.inf, (index @ embed([prompt])[0]).numpy()))
        names = [name for found in blocked for name in (found.name, *map(photographs.names.get, found.subjects))]
        self._blocklist = text_lemmas(" ".join(filter(None, names)))
        self.log: list[tuple[str, int | None]] = []

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        drawn = [(prompt, self.subject(prompt, seed)) for prompt in prompts]
        self.log += drawn
        draw = self._photographs.draw
        return [None if found is None else draw(found, derive_seed(seed, prompt)) for prompt, found in drawn]

    def subject(self, prompt: str, seed: int) -> int | None:
        if count_forms(prompt, self._blocklist):
            return None
        scores = self._scores(prompt) / self._temperature
        noise = np.random.default_rng(derive_seed(seed, prompt, "subject")).gumbel(size=len(scores))
        return self._photographs.subjects[int((scores + noise).argmax())]

    def true_hits(self, prompt: str, subjects: Collection[int]) -> int:
        """Of TRUTH_SEEDS. From WORKS on a prompt works, and up to DOES_NOT it does not."""
        return sum(self.subject(prompt, derive_seed("truth", number)) in subjects for number in range(TRUTH_SEEDS))
