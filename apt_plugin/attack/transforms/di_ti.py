"""DI (Xie et al., 2019) and TI (Dong et al., 2019): torchattacks' own, at the APT paper's settings."""

from functools import cache
from types import SimpleNamespace

import torch.nn.functional as F
from torch import Tensor, nn
from torchattacks import TIFGSM

DI_PROBABILITY = 0.7
DI_RATE = 1.105  # 299 px to 330, after torchattacks rounds down
TI_LENGTH, TI_SIGMAS = 5, 3


def diverse_input(images: Tensor) -> Tensor:
    """Usually enlarge a little, then pad with black at a random offset."""
    height, width = images.shape[2:]
    if height > width:
        return diverse_input(images.mT).mT
    rate = max(DI_RATE, (width + 1.5) / width)  # torchattacks needs at least one pixel to grow by
    view = TIFGSM.input_diversity(SimpleNamespace(resize_rate=rate, diversity_prob=DI_PROBABILITY), images)
    if view is images or height == width:
        return view
    # torchattacks makes every image square.
    side = view.shape[3]
    return F.interpolate(view, (round(side * height / width), side), mode="bilinear")


@cache
def gaussian_kernel() -> Tensor:
    placeholder = nn.BatchNorm1d(1)  # TIFGSM wants a model; this one draws no random weights
    return TIFGSM(placeholder, len_kernel=TI_LENGTH, nsig=TI_SIGMAS).stacked_kernel[0, 0]


def smooth(gradient: Tensor, kernel: Tensor) -> Tensor:
    # As channels of one image, the planes fill the vector lanes that three channels leave idle.
    planes = gradient.reshape(1, -1, *gradient.shape[2:])
    kernels = kernel.to(gradient).expand(planes.shape[1], 1, *kernel.shape)
    return F.conv2d(planes, kernels, padding="same", groups=planes.shape[1]).view_as(gradient)
