"""Frozen layers that compute input gradients only."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from apt_plugin.surrogate import onednn

THIN_CHANNELS = 4
MOST_PLAIN_TOKENS = 600  # the weights that plain attention keeps grow with the square of this


class ConvOutput(nn.Identity):
    """Where a fused convolution's own output can be read or changed."""


class Branch(nn.Identity):
    """Lies on a residual branch."""


class Query(nn.Identity):
    """Lies on an attention's queries."""


class ChannelAffine(nn.Module):
    """A BatchNorm in eval mode that no convolution could absorb."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift
        self.mean, self.variance = torch.zeros_like(scale), torch.full_like(scale, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        # This kernel works in fp32. A scale and a shift that are each rounded to bf16 no longer cancel.
        return F.batch_norm(x, self.mean, self.variance, self.scale, self.shift, eps=0.5)


def attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Tensor:
    """On a CPU, plain products and their gradients are three to six times as fast as PyTorch's bf16 flash kernel."""
    is_plain = not args and not any(isinstance(option, Tensor) or option for option in options.values())
    if not (is_plain and query.is_cpu and key.shape[-2] <= MOST_PLAIN_TOKENS):
        return F.scaled_dot_product_attention(query, key, value, *args, **options)
    scaled = (query * query.shape[-1] ** -0.5).contiguous()
    return (scaled @ key.contiguous().mT).softmax(-1) @ value.contiguous()


class FusedConv(nn.Module):
    """A convolution with its BatchNorm, residual sum and ReLU, in channels-last layout."""

    conv: nn.Conv2d

    def __init__(self, conv: nn.Conv2d, norm: tuple[Tensor, Tensor] | None, relu: bool, dtype: torch.dtype) -> None:
        super().__init__()
        vars(self)["conv"] = conv  # the user's own layer, so not a submodule
        weight = conv.weight.detach()
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        self.bias = (bias * norm[0] + norm[1] if norm else bias).to(dtype)
        self.output, self.relu = ConvOutput(), nn.ReLU(inplace=True) if relu else None
        self.dtype, self.groups = dtype, conv.groups
        self.stride, self.dilation = list(conv.stride), list(conv.dilation)
        self.padding = [int(pad) for pad in conv.padding]
        self.use_onednn = weight.is_cpu and onednn.supports(dtype)

        # Three input channels leave most vector lanes idle in the backward pass. A strided
        # convolution equals an unstrided one on blocks of pixels stacked as channels.
        step = conv.stride[0]
        is_thin = conv.in_channels <= THIN_CHANNELS and conv.groups == 1 and conv.dilation == (1, 1)
        self.is_stacked = self.use_onednn and is_thin and 1 < step == conv.stride[1]
        self.kernel_size = list(conv.kernel_size)
        if self.is_stacked:
            self.kernel_size, self.stride, self.padding = [-(-k // step) for k in conv.kernel_size], [1, 1], [0, 0]

        self.full_padding = [
            d * (k - 1) - p for d, k, p in zip(self.dilation, self.kernel_size, self.padding, strict=True)
        ]
        self.backward_is_conv = self.stride == [1, 1] and self.groups == 1 and min(self.full_padding) >= 0
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        fold = partial(_fold, weight, norm, step if self.is_stacked else 1)
        self.convolve = onednn.fastest_conv(fold, weight.shape, dtype, geometry)
        self._transposed = onednn.TransposedConv(fold, dtype, geometry)
        self._flipped = onednn.fastest_conv(
            lambda: fold().transpose(0, 1).flip(2, 3), weight.shape, dtype, (self.full_padding, *geometry[1:])
        )
        self.weight = None if self.use_onednn else fold().to(dtype, memory_format=torch.channels_last)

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

    def _stack_pixels(self, x: Tensor) -> Tensor:
        conv = self.conv
        step, margins = conv.stride[0], []
        for axis in (1, 0):
            side, pad = x.shape[2 + axis], int(conv.padding[axis])
            blocks = (side + 2 * pad - conv.kernel_size[axis]) // step + self.kernel_size[axis]
            margins += [pad, blocks * step - side - pad]
        return F.pixel_unshuffle(F.pad(x, margins), step)

    def input_gradient(self, gradient: Tensor, input_shape: torch.Size) -> Tensor:
        if self.backward_is_conv:
            return self._flipped(gradient)
        sides = zip(input_shape[2:], self.padding, self.full_padding, self.stride, strict=True)
        return self._transposed(gradient, [(side + pad - full - 1) % step for side, pad, full, step in sides])


def _fold(weight: Tensor, norm: tuple[Tensor, Tensor] | None, block: int) -> Tensor:
    """The weight with its BatchNorm's scale, for an input whose `block` x `block` pixels are stacked."""
    if norm:
        weight = weight * norm[0][:, None, None, None]
    if block > 1:
        weight = F.pixel_unshuffle(F.pad(weight, (0, -weight.shape[3] % block, 0, -weight.shape[2] % block)), block)
    return weight


def _is_wrapped(stage: nn.Module) -> bool:
    """A stage that `features` has taken over must run apart from the convolution."""
    return "forward" in vars(stage)


class _OneDnnConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, layer: FusedConv, relu: bool) -> Tensor:
        y = layer.convolve(x, layer.bias, residual, relu)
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
