"""An encoder's embeddings of fixed contents. The default ones come with the package: a CPU takes minutes for each."""

from collections.abc import Callable
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from plugin_runs.clip import ClipEncoder
from plugin_runs.folder import fingerprint
from plugin_runs.indexes import cached_index


def encoder_index(kind: str, encoder: ClipEncoder, contents: object, build: Callable[[], Tensor]) -> Tensor:
    if (shipped := shipped_index(encoder.name, contents)).is_file():
        return load_file(shipped)["index"].float()
    return cached_index(kind, (contents, encoder.name, str(encoder.dtype)), build)


def shipped_index(encoder: str, contents: object) -> Path:
    """tools/build_indexes.py writes these. Other contents give another name, so none can be out of date."""
    return Path(__file__).with_name(f"{fingerprint(encoder, contents)}.safetensors")
