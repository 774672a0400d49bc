"""Convolutions with fixed weights, through the oneDNN operators that TorchInductor uses for CPU inference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

ONEDNN = torch.ops.mkldnn
NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
# With fewer channels, Winograd's extra sums cost more than the products that it saves.
WINOGRAD_CHANNELS = 256

Geometry = tuple[list[int], list[int], list[int], int]  # padding, stride, dilation and groups
ROW_GEOMETRY: Geometry = ([0, 1], [1, 1], [1, 1], 1)
SQUARE_GEOMETRY: Geometry = ([1, 1], [1, 1], [1, 1], 1)

_is_single_pass = ContextVar("is_single_pass", default=False)


def supports(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return dtype == torch.float32 or bool(ONEDNN._is_mkldnn_bf16_supported())


@contextmanager
def single_pass() -> Iterator[None]:
    """Packed weights are not kept, where no later pass will use them."""
    with _is_single_pass.set(True):
        yield


class _PackedWeight:
    """A weight in oneDNN's layout for each input shape. Another shape's layout makes a pass several times slower."""

    def __init__(self, weight: Callable[[], Tensor], dtype: torch.dtype, reorder: Callable[..., Tensor]) -> None:
        self._weight, self._dtype, self._reorder = weight, dtype, reorder
        self._by_shape: dict[Any, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}  # there are few layouts, however many shapes

    def get(self, geometry: tuple[Any, ...], shape: torch.Size) -> Tensor:
        key = (shape, *geometry[1])
        if key not in self._by_shape:
            plain = self._weight().to(self._dtype).contiguous(memory_format=torch.channels_last)
            packed = self._reorder(plain, *geometry, list(shape))
            if _is_single_pass.get():
                return packed
            layout = ONEDNN._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_shape[key] = self._by_layout.setdefault(layout, packed)
        return self._by_shape[key]


class DirectConv:
    """`weight` is called only to pack it, so that no unpacked copy is kept."""

    def __init__(self, weight: Callable[[], Tensor], dtype: torch.dtype, geometry: Geometry) -> None:
        self._weight, self._geometry = _PackedWeight(weight, dtype, ONEDNN._reorder_convolution_weight), geometry

    def __call__(
        self, x: Tensor, bias: Tensor | None = None, addend: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        layer = (self._weight.get(self._geometry, x.shape), bias, *self._geometry)
        if addend is None:
            return ONEDNN._convolution_pointwise(x, *layer, "relu" if relu else "none", [], "")
        addend = addend.contiguous(memory_format=torch.channels_last)
        return ONEDNN._convolution_pointwise.binary(x, addend, *layer, "add", None, "relu" if relu else None, [], None)


class WinogradConv:
    """A 3x3 convolution by Winograd's F(2, 3) down the rows: four row convolutions give two rows, in place of six."""

    def __init__(self, weight: Callable[[], Tensor], dtype: torch.dtype) -> None:
        def row(top: float, middle: float, bottom: float) -> Tensor:
            rows = weight().split(1, dim=2)
            return top * rows[0] + middle * rows[1] + bottom * rows[2]

        mixes = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
        self._rows = [DirectConv(partial(row, *mix), dtype, ROW_GEOMETRY) for mix in mixes]

    def __call__(
        self, x: Tensor, bias: Tensor | None = None, addend: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        top, summed, alternating, bottom = self._rows
        pairs, is_odd = divmod(x.shape[2], 2)
        even, odd = x[:, :, 0::2], F.pad(x[:, :, 1::2], (0, 0, 1, is_odd))
        difference = alternating(odd[:, :, 1:] - even)
        upper = summed(odd[:, :, 1:] + even, bias, difference)
        lower = torch.add(upper[:, :, :pairs], difference[:, :, :pairs], alpha=-2)
        rectify = relu and addend is None
        y = torch.empty((*upper.shape[:2], *x.shape[2:]), dtype=x.dtype, memory_format=torch.channels_last)
        y[:, :, 0::2] = top(odd[:, :, :-1] - odd[:, :, 1:], None, upper, rectify)
        if pairs:
            below = even[:, :, 1:] if is_odd else F.pad(even[:, :, 1:], (0, 0, 0, 1))
            y[:, :, 1::2] = bottom(below - even[:, :, :pairs], None, lower, rectify)
        if addend is not None:
            y = y.add_(addend).relu_() if relu else y.add_(addend)
        return y


class TransposedConv:
    def __init__(self, weight: Callable[[], Tensor], dtype: torch.dtype, geometry: Geometry) -> None:
        self._weight = _PackedWeight(weight, dtype, ONEDNN._reorder_convolution_transpose_weight)
        self._geometry = geometry

    def __call__(self, x: Tensor, output_padding: list[int]) -> Tensor:
        geometry = (self._geometry[0], output_padding, *self._geometry[1:])
        return ONEDNN._convolution_transpose_pointwise(
            x, self._weight.get(geometry, x.shape), None, *geometry, *NO_ACTIVATION
        )


def fastest_conv(
    weight: Callable[[], Tensor], shape: torch.Size, dtype: torch.dtype, geometry: Geometry
) -> DirectConv | WinogradConv:
    if geometry == SQUARE_GEOMETRY and shape[2:] == (3, 3) and min(shape[:2]) >= WINOGRAD_CHANNELS:
        return WinogradConv(weight, dtype)
    return DirectConv(weight, dtype, geometry)
