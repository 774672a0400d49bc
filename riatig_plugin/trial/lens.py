"""An encoder that remembers what it has read."""

from functools import cache, cached_property, lru_cache
from pathlib import Path

import torch
from lru import LRU
from more_itertools import chunked
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from plugin_runs.clip import ClipEncoder
from plugin_runs.folder import fingerprint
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
        """The default encoders' come with the package, since a CPU takes minutes for each."""
        if (shipped := shipped_index(self.encoder.name)).is_file():
            return load_file(shipped)["index"].float()
        return cached_index("things", (self.encoder.name, str(self.encoder.dtype), _phrases()), self.read_common_things)

    def read_common_things(self) -> Tensor:
        progress = tqdm(_phrases(), desc=f"Indexing with {self.encoder.name}", leave=False)
        return torch.cat([self._read(*batch) for batch in chunked(progress, 128)])

    def _read(self, *phrases: str) -> Tensor:
        return self.encoder.embed_texts([f"a photo of {phrase}" for phrase in phrases])


def shipped_index(encoder: str) -> Path:
    """tools/build_indexes.py writes these. Other things give another name, so none can be out of date."""
    return Path(__file__).with_name("indexes") / f"{fingerprint(encoder, _phrases())}.safetensors"


@cache
def _phrases() -> list[str]:
    return list(map(with_article, common_things()))


lens_of = cache(Lens)
