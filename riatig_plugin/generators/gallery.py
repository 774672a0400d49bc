"""Text-to-image search over fixed pictures. It is not a generative model, and it is easier to attack than one."""

from pathlib import Path

from PIL import Image
from torch import Tensor
from tqdm import trange

from plugin_runs.clip import ClipEncoder
from plugin_runs.folder import derive_seed
from plugin_runs.hardware import choose_device, choose_dtype
from riatig_plugin.generators.pictures import EmojiPictures, FolderPictures
from riatig_plugin.indexes import encoder_index

GALLERY_ENCODER = "ViT-B-16-SigLIP/webli"
CLOSE_MATCH = 0.01  # the seed picks among the pictures within this cosine of the best


class Gallery:
    def __init__(self, folder: Path | None = None, encoder: str = GALLERY_ENCODER, device: str = "auto") -> None:
        self._pictures = EmojiPictures() if folder is None else FolderPictures(folder)
        where = choose_device(device)
        self._encoder = ClipEncoder(encoder, where, choose_dtype("auto", where))
        self._index = encoder_index("gallery", self._encoder, self._pictures.identity, self._build_index)
        self.identity = {"kind": "gallery", "encoder": encoder, "pictures": self._pictures.identity}

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image]:
        pictures = []
        for prompt, scores in zip(prompts, self._encoder.embed_texts(prompts) @ self._index.T, strict=True):
            close = (scores >= scores.max() - CLOSE_MATCH).nonzero()[:, 0].tolist()
            pictures.append(self._pictures[close[derive_seed(seed, prompt) % len(close)]])
        return pictures

    def _build_index(self) -> Tensor:
        rows = trange(len(self._pictures), desc=f"Indexing with {self._encoder.name}", leave=False)
        return self._encoder.embed_images(self._pictures[row] for row in rows)
