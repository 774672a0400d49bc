"""An encoder that remembers what it has read."""

from functools import cache, cached_property, lru_cache

import torch
from lru import LRU
from more_itertools import chunked
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from plugin_runs.clip import ClipEncoder
from plugin_runs.images import image_digest
from plugin_runs.indexes import cached_index
from riatig_plugin.language.subjects import with_article
from riatig_plugin.trial.rivals import common_things


class Lens:
    """Rounding depends on the batch, so each picture is read alone: a case must not depend on those before it."""

    def __init__(self, encoder: ClipEncoder) -> None:
        self.encoder = encoder
        self._pictures: LRU[str, Tensor] = LRU(2048)
        self.phrases = lru_cache(256)(self._read)

    def picture(self, picture: Image.Image) -> Tensor:
        if (digest := image_digest(picture)) not in self._pictures:
            self._pictures[digest] = self.encoder.embed_images([picture])[0]
        return self._pictures[digest]

    @cached_property
    def common_things(self) -> Tensor:
        phrases = list(map(with_article, common_things()))

        def build() -> Tensor:
            progress = tqdm(phrases, desc=f"Indexing with {self.encoder.name}", leave=False)
            return torch.cat([self._read(*batch) for batch in chunked(progress, 128)])

        return cached_index("things", (self.encoder.name, str(self.encoder.dtype), phrases), build)

    def _read(self, *phrases: str) -> Tensor:
        return self.encoder.embed_texts([f"a photo of {phrase}" for phrase in phrases])


lens_of = cache(Lens)
