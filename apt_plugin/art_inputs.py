"""Translate between an ART classifier's arrays and the loop's NCHW tensors in [0, 1]."""

from typing import Any

import numpy as np
import torch
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from apt_plugin.attack.loop import RANGE_TOLERANCE
from plugin_runs.errors import InputError, require


class InputSpace:
    """A classifier's value range, channel layout and preprocessing."""

    def __init__(self, classifier: PyTorchClassifier, x: np.ndarray) -> None:
        require(
            x.ndim == 4 and x.shape[1:] == tuple(classifier.input_shape),
            f"x must be images of the classifier's input_shape {tuple(classifier.input_shape)}, not {x.shape}",
        )
        require(np.isfinite(x).all(), "x holds NaN or infinite values")
        self._classifier = classifier
        self.is_clipped = classifier.clip_values is not None
        low, high = classifier.clip_values if self.is_clipped else (x.min(initial=0), x.max(initial=1))
        self.low, self.high = np.asarray(low, np.float32), np.asarray(high, np.float32)
        margin = RANGE_TOLERANCE * (self.high - self.low)
        if (x < self.low - margin).any() or (x > self.high + margin).any():
            raise InputError(f"x spans [{x.min():.3g}, {x.max():.3g}], outside the clip_values ({low}, {high})")
        self._low, self.span = self.to_tensor(self.low), self.to_tensor(self.high - self.low)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Any array that broadcasts against x, as one that broadcasts against NCHW."""
        tensor = torch.from_numpy(np.array(array, np.float32, ndmin=4)).to(self._classifier.device)
        return (tensor if self._classifier.channels_first else tensor.permute(0, 3, 1, 2)).contiguous()

    def to_unit(self, x: np.ndarray) -> Tensor:
        return ((self.to_tensor(x) - self._low) / self.span).clamp(0, 1)

    def from_unit(self, images: Tensor) -> Tensor:
        x = self._low + images * self.span
        return x if self._classifier.channels_first else x.permute(0, 2, 3, 1)

    def preprocess(self, images: Tensor) -> Tensor:
        """What `predict` does before the bare network: the defences, then the standardization."""
        x = self.from_unit(images)
        for operation in self._classifier.preprocessing_operations:
            if operation.apply_predict:
                is_torch = isinstance(operation, PreprocessorPyTorch)
                x = operation.forward(x, None)[0] if is_torch else _NumPyOperation.apply(x, operation)
        return x


class _NumPyOperation(torch.autograd.Function):
    """Runs a NumPy defence, and passes back the gradient that the defence itself estimates."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, operation: Any) -> Tensor:
        ctx.operation, ctx.x = operation, x.detach().cpu().numpy()
        return torch.as_tensor(np.ascontiguousarray(operation(ctx.x.copy())[0])).to(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.as_tensor(ctx.operation.estimate_gradient(ctx.x, gradient.cpu().numpy())).to(gradient), None


def class_indices(y: Any, images: int, classes: int) -> Tensor:
    """Labels of shape (N,) or (N, 1), or one-hot."""
    labels = np.asarray(y)
    if labels.shape == (images, classes):
        labels = labels.argmax(1)
    elif labels.shape == (images, 1):
        labels = labels[:, 0]
    require(
        labels.shape == (images,),
        f"y must have shape ({images},), ({images}, 1) or ({images}, {classes}), not {labels.shape}",
    )
    require(np.issubdtype(labels.dtype, np.number) and (labels % 1 == 0).all(), "y must hold whole class numbers")
    return torch.from_numpy(labels.astype(np.int64))
