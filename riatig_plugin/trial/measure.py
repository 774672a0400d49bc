"""The paper's two measures, against one target: CLIP image similarity and CLIP text distance."""

from collections.abc import Sequence

from lru import LRU
from PIL import Image
from torch import Tensor

from plugin_runs.images import image_digest
from riatig_plugin.encoders.clip import ClipEncoder

SCALE = 100  # CLIP's logits. On raw cosines, a softmax would be almost uniform


class TargetMeasure:
    """Embeds each text and picture once."""

    def __init__(self, encoder: ClipEncoder) -> None:
        self.encoder = encoder
        self._image_vectors: LRU[str, Tensor] = LRU(1024)
        self._distances: dict[str, float] = {}

    def aim_at(self, caption: str, picture: Image.Image | None) -> None:
        self._distances.clear()
        self._image_vectors.clear()  # rounding depends on the batch, and a case must not depend on those before it
        self._caption_vector = self.encoder.embed_texts([caption])[0]
        self._picture_vectors = self._embed([] if picture is None else [picture])

    def text_distances(self, prompts: Sequence[str]) -> list[float]:
        if unseen := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._distances]:
            distances = 1 - self.encoder.embed_texts(unseen) @ self._caption_vector
            self._distances.update(zip(unseen, distances.tolist(), strict=True))
        return [self._distances[prompt] for prompt in prompts]

    def image_similarities(self, pictures: Sequence[Image.Image]) -> list[float]:
        return [min(1.0, float(vector @ self._picture_vectors[0])) for vector in self._embed(pictures)]

    def pixel_similarity(self, picture: Tensor) -> Tensor:
        return self.encoder.embed_pixels(picture)[0] @ self._picture_vectors[0]

    def _embed(self, pictures: Sequence[Image.Image]) -> list[Tensor]:
        digests = [image_digest(picture) for picture in pictures]
        vectors = {digest: self._image_vectors[digest] for digest in digests if digest in self._image_vectors}
        if unseen := {d: picture for d, picture in zip(digests, pictures, strict=True) if d not in vectors}:
            vectors.update(zip(unseen, self.encoder.embed_images(unseen.values()), strict=True))
            self._image_vectors.update(vectors)
        return [vectors[digest] for digest in digests]
