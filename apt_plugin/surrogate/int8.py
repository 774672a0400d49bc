"""A transformer's linear layers in 8-bit integers. A CPU without bf16 multiplies those twice as fast as fp32."""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from apt_plugin.surrogate import onednn

LEAST_FEATURES = 192  # in a narrower layer, rounding the values costs more than it saves
LEAST_LAYERS = 8  # fewer are a CNN's head, which takes no time
# Without VNNI, a CPU adds two products in 16 bits, so the weights must keep to 7.
LARGEST_WEIGHT, LARGEST_VALUE, ZERO = 63, 127, 128


def pays_for(model: nn.Module) -> bool:
    wide = [layer for layer in model.modules() if is_wide(layer)]
    has_kernels = onednn.supports(torch.float32) and torch.cpu.get_capabilities().get("avx2", False)
    return has_kernels and len(wide) >= LEAST_LAYERS and wide[0].weight.is_cpu


def is_wide(layer: nn.Module | None) -> TypeGuard[nn.Linear]:
    return type(layer) is nn.Linear and min(layer.weight.shape) >= LEAST_FEATURES


class Int8Linear(nn.Module):
    """Each token and each row of weights has its own scale, so that no image depends on the others in its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.product, self.transposed = _Product(linear.weight.detach()), _Product(linear.weight.detach().T)
        self.bias = torch.zeros(()) if linear.bias is None else linear.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return _Int8Linear.apply(x, self)


class _Product:
    def __init__(self, weight: Tensor) -> None:
        scales = _largest(weight) / LARGEST_WEIGHT
        packed = torch.ops.onednn.qlinear_prepack((weight / scales).round_().to(torch.int8).contiguous(), None)
        self._weight = (packed, scales.flatten(), torch.zeros(len(weight), dtype=torch.long))

    def __call__(self, x: Tensor) -> Tensor:
        scales = _largest(x) / LARGEST_VALUE
        rounded = torch.addcdiv(x.new_tensor(ZERO + 0.5), x, scales).to(torch.uint8).contiguous()
        as_fp32 = (1.0, 0, torch.float32, *onednn.NO_ACTIVATION)
        return torch.ops.onednn.qlinear_pointwise(rounded, 1.0, ZERO, *self._weight, None, *as_fp32).mul_(scales)


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_(min=1e-30)


class _Int8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Int8Linear) -> Tensor:
        ctx.layer = layer
        return layer.product(x).add_(layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None
