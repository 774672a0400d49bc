"""Judges score how well captions describe a picture."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Protocol

import torch
from more_itertools import chunked
from PIL import Image
from torch import Tensor

from plugin_runs.clip import check_encoder_name, quick_encoder
from plugin_runs.errors import loading, require
from plugin_runs.images import image_digest

JUDGES = ("ViT-B-16-SigLIP/webli", "ViT-L-14-quickgelu/openai")
VILT = "dandelin/vilt-b32-finetuned-coco"


class Judge(Protocol):
    def scores(self, picture: Image.Image, captions: Sequence[str]) -> Tensor: ...


class ClipJudge:
    def __init__(self, name: str, device: torch.device) -> None:
        self._encoder = quick_encoder(name, device)
        self._captions: dict[str, Tensor] = {}
        self._pictures: dict[str, Tensor] = {}

    def scores(self, picture: Image.Image, captions: Sequence[str]) -> Tensor:
        if unseen := sorted(set(captions) - self._captions.keys(), key=lambda caption: (len(caption), caption)):
            self._captions.update(zip(unseen, self._encoder.embed_texts(unseen), strict=True))
        if (digest := image_digest(picture)) not in self._pictures:
            self._pictures[digest] = self._encoder.embed_images([picture])[0]
        return torch.stack([self._captions[caption] for caption in captions]) @ self._pictures[digest]


class ViltJudge:
    """The paper's judge. It reads each pair of picture and caption anew, so it is far slower."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import ViltForImageAndTextRetrieval, ViltProcessor

        with loading(f"ViLT model {name!r}"):
            self._processor = ViltProcessor.from_pretrained(name)
            self._model, report = ViltForImageAndTextRetrieval.from_pretrained(name, output_loading_info=True)
        require("rank_output.weight" not in report["missing_keys"], f"{name!r} was not trained for retrieval")
        self._model.to(device).eval()

    @torch.no_grad()
    def scores(self, picture: Image.Image, captions: Sequence[str]) -> Tensor:
        limit, parts = self._model.config.max_position_embeddings, []
        for batch in chunked(captions, 20):
            inputs = self._processor(
                [picture] * len(batch), batch, padding=True, truncation=True, max_length=limit, return_tensors="pt"
            )
            parts.append(self._model(**inputs.to(self._model.device)).logits[:, 0])
        return torch.cat(parts).cpu()


def choose_judge(name: str | None, involved: Collection[str | None]) -> str:
    """`involved` are the attack's encoders and the victim's, whose errors a judge must not share."""
    taken = {_weights(model) for model in involved if model}
    name = name or next((judge for judge in JUDGES if _weights(judge) not in taken), None)
    require(name, "the attack and the generator use both default judges; choose another with --judge")
    assert name
    if name.partition(":")[0] != "vilt":
        check_encoder_name(name)
    require(
        _weights(name) not in taken, f"{name} is the attack's or the generator's own encoder, and cannot judge them"
    )
    return name


@lru_cache(1)  # the rows of an experiment share their captions
def load_judge(name: str, device: torch.device) -> Judge:
    kind, _, path = name.partition(":")
    return ViltJudge(path or VILT, device) if kind == "vilt" else ClipJudge(name, device)


def _weights(name: str) -> str:
    return name.replace("-quickgelu", "")  # open_clip has OpenAI's weights under both names
