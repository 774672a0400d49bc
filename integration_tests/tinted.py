"""Classes that differ by a faint tint, a classifier that was never trained on them, and a backbone that is not it."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tiny_models import seeded
from torch import nn

NAMES = ("blue", "green", "red")  # sorted, and so against the order of the channels
TINT, SIDE = 10, 16  # in levels: a change of 2 cannot hide the tint, and one of 16 can


def save_classes(folder, names=NAMES, count=4, tint=TINT, shapes=((SIDE, SIDE),)):
    chance = np.random.default_rng(0)
    for name in names:
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            pixels = chance.integers(110, 130, (*shapes[number % len(shapes)], 3))
            pixels[..., 2 - NAMES.index(name)] += tint
            Image.fromarray(pixels.astype(np.uint8)).save(Path(folder, name, f"{number}.png"))
    return folder


class Tint(nn.Module):
    def __init__(self, order=(2, 1, 0)):
        super().__init__()
        self.weight = nn.Parameter(100 * torch.eye(3)[:, list(order)])

    def forward(self, images):
        return images.mean((2, 3)) @ self.weight


class Behind(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.model = change, Tint()

    def forward(self, images):
        return self.model(self.change(images))


def model():
    return Tint()


def backbone():
    return seeded(lambda: nn.Sequential(nn.Conv2d(3, 16, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()))


def labels(pictures):
    return [NAMES[2 - np.asarray(picture).mean((0, 1)).argmax()] for picture in pictures]
