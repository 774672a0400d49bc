"""Seeded classifiers that need no download."""

from pathlib import Path

import torch
from torch import nn
from torchvision.transforms.functional import to_pil_image

CLASSES = 5


def seeded(build, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = build()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):  # at their initial values, a wrong fold would go unnoticed
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.5, 1.5)
                module.weight.data.uniform_(0.5, 1.5)
                module.bias.data.normal_(0, 0.1)
    return model.eval()


def linear(size=16, seed=0):
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * size * size, CLASSES)), seed)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, 2, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.pool = nn.AdaptiveAvgPool2d(4)
        self.head = nn.Linear(8 * 16, CLASSES, bias=False)

    def forward(self, x):
        x = self.stem(4 * (x - 0.5))
        x = torch.relu(self.branch(x) + x)
        return 10 * self.head(self.pool(x).view(x.size(0), -1))


class Flat(nn.Module):
    """As in an MNIST tutorial."""

    def __init__(self):
        super().__init__()
        self.head = seeded(lambda: nn.Linear(784, CLASSES))

    def forward(self, x):
        return self.head(x.view(-1, 784))


def cnn(seed=0):
    return seeded(Residual, seed)


def vit():
    from timm.models import VisionTransformer  # most processes that load this file need no timm

    sizes = {"img_size": 32, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2, "num_classes": CLASSES}
    return seeded(lambda: VisionTransformer(**sizes, dynamic_img_size=True))


def other_cnn():
    return cnn(seed=1)


def seven_classes():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 7))


def pictures(count=4, height=16, width=None, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (count, 3, height, width or height), generator=generator) / 255


def save_pictures(folder, images):
    Path(folder).mkdir()
    for number, image in enumerate(images):
        to_pil_image(image).save(Path(folder, f"{number}.png"))


def wrong_labels(model, images):
    return (model(images).argmax(1) + 1) % CLASSES


def third_cnn():
    return cnn(seed=2)


def thousand(seed=0):
    """With as many classes as the sample photographs' labels need."""
    return seeded(lambda: nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 1000)), seed)


def other_thousand():
    return thousand(seed=1)
