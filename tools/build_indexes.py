"""Writes the package's indexes. Run it when the common things, the drawings or a default encoder change."""

from collections.abc import Callable

import torch
from safetensors.torch import save_file

from plugin_runs.clip import ClipEncoder
from riatig_plugin.generators.gallery import GALLERY_ENCODER
from riatig_plugin.generators.pictures import EmojiPictures
from riatig_plugin.indexes import shipped_index
from riatig_plugin.runs.audit.fix import FILTER_ENCODER
from riatig_plugin.trial.lens import Lens, common_phrases
from riatig_plugin.trial.recogniser import RECOGNISER


def ship(name: str, contents: object, build: Callable[[ClipEncoder], torch.Tensor]) -> None:
    index = build(ClipEncoder(name, torch.device("cpu"), torch.float32))
    save_file({"index": index.half()}, shipped_index(name, contents), {"encoder": name})


for name in (RECOGNISER, FILTER_ENCODER):
    ship(name, common_phrases(), lambda encoder: Lens(encoder).read_common_things())
drawings = EmojiPictures()
ship(GALLERY_ENCODER, drawings.identity, lambda encoder: encoder.embed_images(map(drawings.draw, drawings.characters)))
