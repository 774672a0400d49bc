"""Text-to-image search over fixed pictures. It is not a generative model, and it is easier to attack than one."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from tqdm import trange

from plugin_runs.folder import derive_seed
from plugin_runs.hardware import choose_device, choose_dtype
from riatig_plugin.encoders.cache import cached_index
from riatig_plugin.encoders.clip import ClipEncoder
from riatig_plugin.generators.pictures import EmojiPictures, FolderPictures

GALLERY_ENCODER = "ViT-B-16-SigLIP/webli"
CLOSE_MATCH = 0.01  # the seed picks among the pictures within this cosine of the best
CHANCE_QUANTILE = 0.998  # where the paper's 0.80 lies among pairs of unrelated photographs
CHANCE_SAMPLE = 2000


class Gallery:
    def __init__(self, folder: Path | None = None, encoder: str = GALLERY_ENCODER, device: str = "auto") -> None:
        self._pictures = EmojiPictures() if folder is None else FolderPictures(folder)
        where = choose_device(device)
        self._encoder = ClipEncoder(encoder, where, choose_dtype("auto", where))
        self._index = self._embed(self._encoder, range(len(self._pictures)))
        self.identity = {"kind": "gallery", "encoder": encoder, "pictures": self._pictures.identity}

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image]:
        pictures = []
        for prompt, scores in zip(prompts, self._encoder.embed_texts(prompts) @ self._index.T, strict=True):
            close = (scores >= scores.max() - CLOSE_MATCH).nonzero()[:, 0].tolist()
            pictures.append(self._pictures[close[derive_seed(seed, prompt) % len(close)]])
        return pictures

    def chance_similarity(self, encoder: ClipEncoder) -> float:
        """The similarity, by `encoder`, that two different pictures of this gallery rarely exceed."""
        count = len(self._pictures)
        vectors = self._embed(encoder, range(0, count, -(-count // CHANCE_SAMPLE)))
        first, second = torch.triu_indices(len(vectors), len(vectors), offset=1)
        return float((vectors @ vectors.T)[first, second].quantile(CHANCE_QUANTILE))

    def _embed(self, encoder: ClipEncoder, rows: range) -> Tensor:
        def build() -> Tensor:
            progress = trange(rows.start, rows.stop, rows.step, desc=f"Indexing with {encoder.name}", leave=False)
            return encoder.embed_images(self._pictures[row] for row in progress)

        return cached_index("gallery", (self._pictures.identity, rows.step, encoder.name, str(encoder.dtype)), build)
