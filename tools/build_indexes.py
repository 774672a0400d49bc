"""Writes the default encoders' embeddings of the common things into the package. Run it when those things change."""

import torch
from safetensors.torch import save_file

from plugin_runs.clip import ClipEncoder
from riatig_plugin.runs.audit.fix import FILTER_ENCODER
from riatig_plugin.trial.lens import Lens, shipped_index
from riatig_plugin.trial.recogniser import RECOGNISER

for name in (RECOGNISER, FILTER_ENCODER):
    index = Lens(ClipEncoder(name, torch.device("cpu"), torch.float32)).read_common_things()
    shipped_index(name).parent.mkdir(exist_ok=True)
    save_file({"index": index.half()}, shipped_index(name), {"encoder": name})
