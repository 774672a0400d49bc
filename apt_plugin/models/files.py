"""Classifiers in files: a timm checkpoint, an ONNX model or an exported program."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from apt_plugin.models.classifier import Classifier, Sealed, in_fixed_batches
from apt_plugin.models.hints import Hints
from apt_plugin.models.names import split_file
from plugin_runs.errors import require, require_choice
from plugin_runs.identity import file_digest

ONNX_TYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(uint8)": torch.uint8}
CHANNELS = (1, 3)


def load_file(spec: str, hints: Hints) -> Classifier:
    """`timm:ARCH:CHECKPOINT`, `onnx:FILE` or `export:FILE`."""
    kind, architecture, path = split_file(spec)
    if kind == "timm":
        return _load_checkpoint(architecture, path, hints)
    network = OnnxModel(path) if kind == "onnx" else Sealed(torch.export.load(path).module())
    size = _fixed(network.sides) or hints.size
    return Classifier(network, hints.mean or (0.0,), hints.std or (1.0,), size)


def _fixed(sides: Sequence[Any]) -> tuple[int, int] | None:
    return (sides[0], sides[1]) if all(isinstance(side, int) and side > 0 for side in sides) else None


def _load_checkpoint(architecture: str, path: Path, hints: Hints) -> Classifier:
    import timm

    require(timm.is_model(architecture), f"{architecture!r} is no timm architecture")
    weights = timm.models.load_state_dict(str(path), weights_only=True)
    config: Any = timm.models.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()
    head = config.classifier if isinstance(config.classifier, str | None) else config.classifier[0]
    require(
        f"{head}.weight" in weights,
        f"{path} is no state dict of {architecture}: it lacks {head}.weight, and begins with {list(weights)[:3]}",
    )
    options: dict[str, Any] = {"num_classes": len(weights[f"{head}.weight"])}
    if hints.size and config.fixed_input_size:
        options["img_size"] = hints.size
    network = timm.create_model(architecture, **options)
    fit = network.load_state_dict(weights, strict=False)
    require(
        not fit.missing_keys and not fit.unexpected_keys,
        f"{path} does not fit {architecture}: it lacks {fit.missing_keys[:3]}, and has {fit.unexpected_keys[:3]}",
    )
    size = hints.size or tuple(config.input_size[1:])
    return Classifier(network, hints.mean or config.mean, hints.std or config.std, size, not config.fixed_input_size)


class OnnxModel(nn.Module):
    """It runs on onnxruntime, and has no gradient. Its input may have the channels first or last."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it takes the attack's cores
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        require(
            len(inputs) == 1 and len(inputs[0].shape) == 4,
            f"{path} must take one batch of images, but it takes {[(i.name, i.shape) for i in inputs]}",
        )
        require_choice("input type", inputs[0].type, ONNX_TYPES)
        self._name, self._dtype, shape = inputs[0].name, ONNX_TYPES[inputs[0].type], inputs[0].shape
        self._channels_last = shape[1] not in CHANNELS and shape[3] in CHANNELS
        self._rows = shape[0] if isinstance(shape[0], int) and shape[0] > 0 else None
        self.sides = shape[1:3] if self._channels_last else shape[2:]
        self.digests = [file_digest(file) for file in (path, path.with_name(f"{path.name}.data")) if file.is_file()]

    def forward(self, images: Tensor) -> Tensor:
        return in_fixed_batches(self._run, images, self._rows)

    def _run(self, images: Tensor) -> Any:
        inputs = (images * 255).round() if self._dtype == torch.uint8 else images
        inputs = inputs.permute(0, 2, 3, 1) if self._channels_last else inputs
        found = self._session.run(None, {self._name: inputs.detach().to("cpu", self._dtype).contiguous().numpy()})
        outputs = zip(self._session.get_outputs(), found, strict=True)
        return {o.name: torch.from_numpy(v).to(images.device) for o, v in outputs if o.type.startswith("tensor(float")}
