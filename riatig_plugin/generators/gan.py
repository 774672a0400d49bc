"""An adapter for GANs that read words from a closed vocabulary: AttnGAN, DM-GAN and DF-GAN."""

import re
from collections.abc import Callable, Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

from plugin_runs.errors import require
from plugin_runs.seeding import private_random_state
from riatig_plugin.generators.white_box import EmbeddingEdit, Span


class WordEmbeddingGAN:
    """`draw` maps token numbers (1, words) to a picture (1, 3, H, W) in [-1, 1], by way of `embedding`.

    It takes its noise from torch's global generator, which is seeded for each prompt. Words outside `vocabulary`
    are dropped, as those GANs do, unless `unknown` is a token for them. Words past `max_words` are cut.
    """

    def __init__(
        self,
        vocabulary: Mapping[str, int],
        embedding: nn.Embedding,
        draw: Callable[[Tensor], Tensor],
        max_words: int = 18,
        unknown: int | None = None,
    ) -> None:
        require(
            vocabulary and max(vocabulary.values()) < embedding.num_embeddings,
            f"the vocabulary does not fit the embedding table's {embedding.num_embeddings} rows",
        )
        self._vocabulary, self._embedding, self._draw = vocabulary, embedding, draw
        self._max_words, self._unknown = max_words, unknown

    @torch.no_grad()
    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        pictures = (self._picture(prompt, seed)[0].float() for prompt in prompts)
        return [to_pil_image((255 * picture).round().to("cpu", torch.uint8)) for picture in pictures]

    def knows(self, word: str) -> bool:
        return word.lower() in self._vocabulary

    def cuts(self, prompt: str) -> bool:
        return len(self._tokens(prompt)) > self._max_words

    def render(self, prompt: str, words: Sequence[Span], seed: int, edit: EmbeddingEdit) -> Tensor:
        starts = list(self._tokens(prompt))[: self._max_words]
        tokens = [[number for number, start in enumerate(starts) if first <= start < end] for first, end in words]
        # cuDNN's recurrent layers have no backward pass in eval mode.
        with (
            self._embedding.register_forward_hook(lambda *call: edit(call[2], tokens)),
            torch.backends.cudnn.flags(enabled=False),
        ):
            return self._picture(prompt, seed)

    def _tokens(self, prompt: str) -> dict[int, int]:
        """Each token, by its start in the prompt."""
        found = {
            word.start(): self._vocabulary.get(word[0].lower(), self._unknown) for word in re.finditer(r"\w+", prompt)
        }
        return {start: token for start, token in found.items() if token is not None}

    def _picture(self, prompt: str, seed: int) -> Tensor:
        device = self._embedding.weight.device
        tokens = list(self._tokens(prompt).values())[: self._max_words] or [0]  # 0 ends a caption in those GANs
        with private_random_state(device, seed):
            picture = self._draw(torch.tensor([tokens], device=device))
        require(
            isinstance(picture, Tensor) and picture.ndim == 4 and picture.shape[:2] == (1, 3),
            "the GAN's draw function must return one picture, as a tensor of shape (1, 3, H, W)",
        )
        return (picture / 2 + 0.5).clamp(0, 1)
