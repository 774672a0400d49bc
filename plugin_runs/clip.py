"""open_clip models as unit-length embeddings of texts and pictures."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import open_clip
import torch
import torch.nn.functional as F
import torchvision.transforms.functional as TF
from more_itertools import chunked
from open_clip.transformer import TextTransformer
from PIL import Image
from torch import Tensor
from transformers.modeling_utils import no_init_weights

from plugin_runs.errors import loading, require
from plugin_runs.hardware import choose_dtype
from plugin_runs.prefixes import prefix_trees

ATTACK_CLIP = "ViT-B-32-quickgelu/openai"  # the paper's ViT-B/32
IMAGE_BATCH, TEXT_BATCH = 8, 32


def check_encoder_name(name: str) -> None:
    architecture, _, tag = name.partition("/")
    require(
        open_clip.get_pretrained_cfg(architecture, tag),
        f"unknown open_clip model {name!r}; write ARCH/TAG, such as ViT-L-14-quickgelu/openai",
    )


class ClipEncoder:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        check_encoder_name(name)
        self.name, self.device, self.dtype = name, device, dtype
        architecture, _, tag = name.partition("/")
        with loading(f"open_clip model {name!r}"), no_init_weights(), torch.random.fork_rng([]):
            model, self._preprocess = open_clip.create_model_from_pretrained(architecture, tag, force_custom_text=True)
            self._tokenizer = open_clip.get_tokenizer(architecture)
        self.model = model.eval().requires_grad_(False).to(device, dtype)
        tower = model.text
        self._is_causal = (
            type(tower) is TextTransformer
            and tower.attn_mask is not None
            and tower.pool_type == "argmax"
            and tower.cls_emb is None
            and isinstance(tower.text_projection, Tensor)
        )

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(list(texts))
        if self._is_causal:
            parts = list(self._read_prefixes_once(tokens))
        else:
            parts = [self.model.encode_text(batch.to(self.device)) for batch in tokens.split(TEXT_BATCH)]
        return F.normalize(torch.cat(parts).float()).cpu()

    def _read_prefixes_once(self, tokens: Tensor) -> Iterator[Tensor]:
        tower = self.model.text
        # The end token has the highest number, and nothing after it can change the embedding.
        sequences = [row[: end + 1] for row, end in zip(tokens.tolist(), tokens.argmax(1).tolist(), strict=True)]
        for tree in prefix_trees(sequences, tower.text_projection):
            inputs = tower.token_embedding(tree.tokens) + tower.positional_embedding[tree.positions]
            states = tower.transformer(inputs, attn_mask=tree.mask)[0, [path[-1] for path in tree.paths]]
            yield tower.ln_final(states) @ tower.text_projection

    @torch.no_grad()
    def embed_images(self, images: Iterable[Image.Image]) -> Tensor:
        parts = [
            self.model.encode_image(torch.stack(batch).to(self.device, self.dtype))
            for batch in chunked(map(self._preprocess, images), IMAGE_BATCH)
        ]
        return F.normalize(torch.cat(parts).float()).cpu()

    def embed_pixels(self, pictures: Tensor) -> Tensor:
        """`embed_images` for NCHW values in [0, 1], differentiably."""
        config = open_clip.get_model_preprocess_cfg(self.model)
        size = list(config["size"])
        resized = TF.resize(pictures, size if config["resize_mode"] == "squash" else size[:1], Image.Resampling.BICUBIC)
        inputs = TF.normalize(TF.center_crop(resized, size), config["mean"], config["std"])
        return F.normalize(self.model.encode_image(inputs.to(self.device, self.dtype)).float()).cpu()


@cache
def shared_encoder(name: str, device: torch.device, dtype: torch.dtype) -> ClipEncoder:
    return ClipEncoder(name, device, dtype)


def quick_encoder(name: str, device: torch.device) -> ClipEncoder:
    """In bf16 where that is native."""
    return shared_encoder(name, device, choose_dtype("auto", device))
