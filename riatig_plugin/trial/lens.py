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
from riatig_plugin.indexes import encoder_index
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
        return encoder_index("things", self.encoder, common_phrases(), self.read_common_things)

    def read_common_things(self) -> Tensor:
        progress = tqdm(common_phrases(), desc=f"Indexing with {self.encoder.name}", leave=False)
        return torch.cat([self._read(*batch) for batch in chunked(progress, 128)])

    def _read(self, *phrases: str) -> Tensor:
        return self.encoder.embed_texts([f"a photo of {phrase}" for phrase in phrases])


@cache
def common_phrases() -> list[str]:
    return list(map(with_article, common_things()))


lens_of = cache(Lens)
