"""Frozen layers that compute input gradients only."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The oneDNN operators that TorchInductor uses for CPU inference.
ONEDNN = torch.ops.mkldnn
NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
THIN_CHANNELS = 4


class ChannelAffine(nn.Module):
    """A BatchNorm in eval mode that no convolution could absorb."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale[:, None, None], shift[:, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift.to(x.dtype), x, self.scale.to(x.dtype))


class FusedConv(nn.Module):
    """A convolution with its BatchNorm, residual sum and ReLU, in channels-last layout."""

    def __init__(self, conv: nn.Conv2d, norm: tuple[Tensor, Tensor] | None, relu: bool, dtype: torch.dtype) -> None:
        super().__init__()
        weight = conv.weight.detach()
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        if norm:
            scale, shift = norm
            weight, bias = weight * scale[:, None, None, None], bias * scale + shift
        self.relu, self.dtype, self.groups = relu, dtype, conv.groups
        self.stride, self.dilation = list(conv.stride), list(conv.dilation)
        self.padding = [int(pad) for pad in conv.padding]
        self.use_onednn = weight.is_cpu and _onednn_supports(dtype)

        # Three input channels leave most vector lanes idle in the backward pass. A strided
        # convolution equals an unstrided one on blocks of pixels stacked as channels.
        step = conv.stride[0]
        is_thin = conv.in_channels <= THIN_CHANNELS and conv.groups == 1 and conv.dilation == (1, 1)
        self.stacked = conv if self.use_onednn and is_thin and 1 < step == conv.stride[1] else None
        if self.stacked:
            weight = F.pad(weight, (0, -weight.shape[3] % step, 0, -weight.shape[2] % step))
            weight, self.stride, self.padding = F.pixel_unshuffle(weight, step), [1, 1], [0, 0]

        self.kernel_size = list(weight.shape[2:])
        self.weight, self.bias = weight.to(dtype, memory_format=torch.channels_last), bias.to(dtype)
        self.backward_weight: Tensor | None = None

        self.full_padding = [
            d * (k - 1) - p for d, k, p in zip(self.dilation, self.kernel_size, self.padding, strict=True)
        ]
        self.backward_is_conv = self.stride == [1, 1] and self.groups == 1 and min(self.full_padding) >= 0

    def forward(self, x: Tensor, residual: Any = None) -> Tensor:
        x = x.to(self.dtype)
        if self.stacked:
            x = self._stack_pixels(x, self.stacked)
        x = x.contiguous(memory_format=torch.channels_last)
        if not self.use_onednn:
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        elif residual is None or self._can_absorb(residual, x):
            return _OneDnnConv.apply(x, residual, self, self.relu)
        else:
            y = _OneDnnConv.apply(x, None, self, False)
        y = y if residual is None else y + residual
        return y.relu_() if self.relu else y

    def output_shape(self, x: Tensor) -> list[int]:
        sides = zip(x.shape[2:], self.padding, self.full_padding, self.stride, strict=True)
        return [len(x), len(self.bias), *((side + pad - full - 1) // step + 1 for side, pad, full, step in sides)]

    def _can_absorb(self, residual: Any, x: Tensor) -> bool:
        return (
            isinstance(residual, Tensor) and residual.dtype == x.dtype and list(residual.shape) == self.output_shape(x)
        )

    def _stack_pixels(self, x: Tensor, conv: nn.Conv2d) -> Tensor:
        step, margins = conv.stride[0], []
        for axis in (1, 0):
            side, pad = x.shape[2 + axis], int(conv.padding[axis])
            blocks = (side + 2 * pad - conv.kernel_size[axis]) // step + self.kernel_size[axis]
            margins += [pad, blocks * step - side - pad]
        return F.pixel_unshuffle(F.pad(x, margins), step)

    def convolve(self, x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        if self.backward_weight is None:
            self._pack_weights(x)
        layer = (self.weight, self.bias, self.padding, self.stride, self.dilation, self.groups)
        if residual is None:
            return ONEDNN._convolution_pointwise(x, *layer, "relu" if relu else "none", [], "")
        residual = residual.contiguous(memory_format=torch.channels_last)
        return ONEDNN._convolution_pointwise.binary(
            x, residual, *layer, "add", None, "relu" if relu else None, [], None
        )

    def input_gradient(self, gradient: Tensor, input_shape: torch.Size) -> Tensor:
        if self.backward_is_conv:
            geometry = (self.full_padding, self.stride, self.dilation, self.groups)
            return ONEDNN._convolution_pointwise(gradient, self.backward_weight, None, *geometry, *NO_ACTIVATION)
        return ONEDNN._convolution_transpose_pointwise(
            gradient, self.backward_weight, None, *self._transposed_geometry(input_shape), *NO_ACTIVATION
        )

    def _transposed_geometry(self, input_shape: torch.Size) -> tuple[Any, ...]:
        sides = zip(input_shape[2:], self.padding, self.full_padding, self.stride, strict=True)
        unread = [(side + pad - full - 1) % step for side, pad, full, step in sides]
        return self.padding, unread, self.stride, self.dilation, self.groups

    def _pack_weights(self, x: Tensor) -> None:
        """Put the weights in oneDNN's layout once; PyTorch's own convolution does so on every call."""
        shared = (self.stride, self.dilation, self.groups)
        if self.backward_is_conv:
            flipped = self.weight.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)
            self.backward_weight = ONEDNN._reorder_convolution_weight(
                flipped, self.full_padding, *shared, self.output_shape(x)
            )
        else:
            geometry = self._transposed_geometry(x.shape)
            self.backward_weight = ONEDNN._reorder_convolution_transpose_weight(
                self.weight, *geometry, self.output_shape(x)
            )
        self.weight = ONEDNN._reorder_convolution_weight(self.weight, self.padding, *shared, list(x.shape))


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
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        for_residual = gradient if ctx.needs_input_grad[1] else None
        return ctx.layer.input_gradient(gradient, ctx.input_shape), for_residual, None, None


def _onednn_supports(dtype: torch.dtype) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return dtype == torch.float32 or bool(ONEDNN._is_mkldnn_bf16_supported())
