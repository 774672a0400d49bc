"""Frozen layers that compute input gradients only."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The oneDNN operators that TorchInductor uses for CPU inference.
ONEDNN = torch.ops.mkldnn
NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
THIN_CHANNELS = 4


class ConvOutput(nn.Identity):
    """Where a fused convolution's own output can be read or changed."""


class Branch(nn.Identity):
    """Lies on a residual branch."""


class ChannelAffine(nn.Module):
    """A BatchNorm in eval mode that no convolution could absorb."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale[:, None, None], shift[:, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift.to(x.dtype), x, self.scale.to(x.dtype))


class FusedConv(nn.Module):
    """A convolution with its BatchNorm, residual sum and ReLU, in channels-last layout."""

    conv: nn.Conv2d

    def __init__(self, conv: nn.Conv2d, norm: tuple[Tensor, Tensor] | None, relu: bool, dtype: torch.dtype) -> None:
        super().__init__()
        vars(self)["conv"] = conv  # the user's own layer, so not a submodule
        self.norm = norm
        weight = conv.weight.detach()
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        self.bias = (bias * norm[0] + norm[1] if norm else bias).to(dtype)
        self.output, self.relu = ConvOutput(), nn.ReLU(inplace=True) if relu else None
        self.dtype, self.groups = dtype, conv.groups
        self.stride, self.dilation = list(conv.stride), list(conv.dilation)
        self.padding = [int(pad) for pad in conv.padding]
        self.use_onednn = weight.is_cpu and _onednn_supports(dtype)

        # Three input channels leave most vector lanes idle in the backward pass. A strided
        # convolution equals an unstrided one on blocks of pixels stacked as channels.
        step = conv.stride[0]
        is_thin = conv.in_channels <= THIN_CHANNELS and conv.groups == 1 and conv.dilation == (1, 1)
        self.is_stacked = self.use_onednn and is_thin and 1 < step == conv.stride[1]
        self.kernel_size = list(conv.kernel_size)
        if self.is_stacked:
            self.kernel_size, self.stride, self.padding = [-(-k // step) for k in conv.kernel_size], [1, 1], [0, 0]

        self.weight = None if self.use_onednn else self._folded_weight()
        self._forward_weights, self._backward_weights = _PackedWeights(), _PackedWeights()
        self.full_padding = [
            d * (k - 1) - p for d, k, p in zip(self.dilation, self.kernel_size, self.padding, strict=True)
        ]
        self.backward_is_conv = self.stride == [1, 1] and self.groups == 1 and min(self.full_padding) >= 0

    def forward(self, x: Tensor, residual: Any = None) -> Tensor:
        x = x.to(self.dtype)
        if self.is_stacked:
            x = self._stack_pixels(x)
        x = x.contiguous(memory_format=torch.channels_last)
        rectifies = self.relu is not None and not _is_wrapped(self.relu)
        if self.weight is not None:
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        elif not _is_wrapped(self.output) and (residual is None or self._can_absorb(residual, x)):
            y = _OneDnnConv.apply(x, residual, self, rectifies)
            return y if rectifies or self.relu is None else self.relu(y)
        else:
            y = _OneDnnConv.apply(x, None, self, False)
        y = self.output(y) if residual is None else self.output(y) + residual
        return y if self.relu is None else self.relu(y)

    def output_shape(self, x: Tensor) -> list[int]:
        sides = zip(x.shape[2:], self.padding, self.full_padding, self.stride, strict=True)
        return [len(x), len(self.bias), *((side + pad - full - 1) // step + 1 for side, pad, full, step in sides)]

    def _can_absorb(self, residual: Any, x: Tensor) -> bool:
        return (
            isinstance(residual, Tensor) and residual.dtype == x.dtype and list(residual.shape) == self.output_shape(x)
        )

    def _folded_weight(self) -> Tensor:
        weight = self.conv.weight.detach()
        if self.norm:
            weight = weight * self.norm[0][:, None, None, None]
        if self.is_stacked:
            step = self.conv.stride[0]
            weight = F.pixel_unshuffle(F.pad(weight, (0, -weight.shape[3] % step, 0, -weight.shape[2] % step)), step)
        return weight.to(self.dtype, memory_format=torch.channels_last)

    def _stack_pixels(self, x: Tensor) -> Tensor:
        conv = self.conv
        step, margins = conv.stride[0], []
        for axis in (1, 0):
            side, pad = x.shape[2 + axis], int(conv.padding[axis])
            blocks = (side + 2 * pad - conv.kernel_size[axis]) // step + self.kernel_size[axis]
            margins += [pad, blocks * step - side - pad]
        return F.pixel_unshuffle(F.pad(x, margins), step)

    def convolve(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        weight = self._forward_weights.get(
            x.shape, lambda: ONEDNN._reorder_convolution_weight(self._folded_weight(), *geometry, list(x.shape))
        )
        layer = (weight, self.bias, *geometry)
        if residual is None:
            return ONEDNN._convolution_pointwise(x, *layer, "relu" if relu else "none", [], "")
        residual = residual.contiguous(memory_format=torch.channels_last)
        return ONEDNN._convolution_pointwise.binary(
            x, residual, *layer, "add", None, "relu" if relu else None, [], None
        )

    def input_gradient(self, gradient: Tensor, input_shape: torch.Size) -> Tensor:
        geometry: tuple[Any, ...]
        if self.backward_is_conv:
            operator, reorder = ONEDNN._convolution_pointwise, ONEDNN._reorder_convolution_weight
            geometry = (self.full_padding, self.stride, self.dilation, self.groups)
        else:
            operator, reorder = ONEDNN._convolution_transpose_pointwise, ONEDNN._reorder_convolution_transpose_weight
            sides = zip(input_shape[2:], self.padding, self.full_padding, self.stride, strict=True)
            unread = [(side + pad - full - 1) % step for side, pad, full, step in sides]
            geometry = (self.padding, unread, self.stride, self.dilation, self.groups)
        weight = self._backward_weights.get(
            input_shape, lambda: reorder(self._backward_weight(), *geometry, list(gradient.shape))
        )
        return operator(gradient, weight, None, *geometry, *NO_ACTIVATION)

    def _backward_weight(self) -> Tensor:
        weight = self._folded_weight()
        if self.backward_is_conv:
            return weight.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)
        return weight


class _PackedWeights:
    """A weight in oneDNN's layout for each input shape. Another shape's layout makes a pass several times slower."""

    def __init__(self) -> None:
        self._by_shape: dict[torch.Size, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}  # there are few layouts, however many shapes

    def get(self, shape: torch.Size, pack: Callable[[], Tensor]) -> Tensor:
        if shape not in self._by_shape:
            weight = pack()
            layout = ONEDNN._get_mkldnn_serialized_md(weight).numpy().tobytes()
            self._by_shape[shape] = self._by_layout.setdefault(layout, weight)
        return self._by_shape[shape]


def _is_wrapped(stage: nn.Module) -> bool:
    """A stage that `features` has taken over must run apart from the convolution."""
    return "forward" in vars(stage)


class _OneDnnConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, layer: FusedConv, relu: bool) -> Tensor:
        y = layer.convolve(x, residual, relu)
        ctx.layer, ctx.input_shape = layer, x.shape
        ctx.save_for_backward(y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rectified,) = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        if rectified is not None:
            # The output's readers are done, so its memory can hold the result. Autograd raises if one is not.
            output = rectified.detach()
            gradient = torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=output)
        for_residual = gradient if ctx.needs_input_grad[1] else None
        return ctx.layer.input_gradient(gradient, ctx.input_shape), for_residual, None, None


def _onednn_supports(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return dtype == torch.float32 or bool(ONEDNN._is_mkldnn_bf16_supported())
