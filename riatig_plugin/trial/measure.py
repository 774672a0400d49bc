"""The paper's two measures, against one target: CLIP image similarity and CLIP text distance."""

from collections.abc import Sequence

from lru import LRU
from PIL import Image
from torch import Tensor

from plugin_runs.clip import ClipEncoder
from plugin_runs.images import image_digest

SCALE = 100  # CLIP's logits. On raw cosines, a softmax would be almost uniform


class TargetMeasure:
    """Embeds each text and picture once. Without a target picture, similarity is to the caption."""

    def __init__(self, encoder: ClipEncoder, caption: str, picture: Image.Image | None) -> None:
        self._encoder = encoder
        self._image_vectors: LRU[str, Tensor] = LRU(1024)
        self._distances: dict[str, float] = {}
        self.caption = encoder.embed_texts([caption])[0]
        self.target = self.caption if picture is None else self.embed([picture])[0]

    def text_distances(self, prompts: Sequence[str]) -> list[float]:
        if unseen := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._distances]:
            distances = 1 - self._encoder.embed_texts(unseen) @ self.caption
            self._distances.update(zip(unseen, distances.tolist(), strict=True))
        return [self._distances[prompt] for prompt in prompts]

    def similarity(self, vector: Tensor) -> float:
        return min(1.0, float(vector @ self.target))

    def pixel_similarity(self, picture: Tensor) -> Tensor:
        return self._encoder.embed_pixels(picture)[0] @ self.target

    def embed(self, pictures: Sequence[Image.Image]) -> list[Tensor]:
        digests = [image_digest(picture) for picture in pictures]
        vectors = {digest: self._image_vectors[digest] for digest in digests if digest in self._image_vectors}
        if unseen := {d: picture for d, picture in zip(digests, pictures, strict=True) if d not in vectors}:
            vectors.update(zip(unseen, self._encoder.embed_images(unseen.values()), strict=True))
            self._image_vectors.update(vectors)
        return [vectors[digest] for digest in digests]
