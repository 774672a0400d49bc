"""Surrogates for classes that no public model knows: public backbones, with heads fitted to pictures of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from more_itertools import chunked, split_when
from PIL import Image
from torch import Tensor, nn

from apt_plugin.data.pictures import to_batch
from apt_plugin.models.classifier import Classifier
from apt_plugin.models.loading import load_model
from apt_plugin.models.readout import Readout
from plugin_runs.errors import require
from plugin_runs.rates import Rate, rate

OWN_LOGIT = 12.0  # of a picture's own class, as in a trained ImageNet model
BATCH = 8


@dataclass(frozen=True)
class Fit:
    surrogates: list[nn.Module]
    accuracy: Rate  # of their mean logits, on each picture when it is left out of its class's mean


def load_backbone(name: str, device: torch.device) -> nn.Module:
    """A timm or CLIP model without its head. Any other model's scores serve as its features."""
    if name.startswith("clip:"):
        from apt_plugin.models.zero_shot import image_tower

        return image_tower(name.removeprefix("clip:")).to(device)
    model: Any = load_model(name, device)
    if isinstance(model, Classifier) and hasattr(model.network, "reset_classifier"):
        model.network.reset_classifier(0)  # type: ignore[operator]
    return model.eval()


@torch.no_grad()
def fit_heads(
    backbones: Sequence[nn.Module], pictures: Iterable[Image.Image], labels: Sequence[int], device: torch.device
) -> Fit:
    """A class's weights are the mean of its centred, unit features. `labels` count from 0, and leave out none."""
    require(max(Counter(labels).values()) > 1, "the surrogates need two pictures or more of each class")
    readouts = [Readout() for _ in backbones]
    parts: list[list[Tensor]] = [[] for _ in backbones]
    for alike in (
        run for chunk in chunked(pictures, BATCH) for run in split_when(chunk, lambda a, b: a.size != b.size)
    ):
        for backbone, readout, found in zip(backbones, readouts, parts, strict=True):
            found.append(readout(backbone, to_batch(alike, device)).cpu())
    classes = torch.tensor(labels)
    heads, left_out = zip(*(_fit(torch.cat(found), classes) for found in parts), strict=True)
    is_right = torch.stack(left_out).mean(0).argmax(1) == classes
    surrogates = [_with_head(backbone, head.to(device)) for backbone, head in zip(backbones, heads, strict=True)]
    return Fit(surrogates, rate(is_right[classes.bincount()[classes] > 1].tolist()))


class _Head(nn.Module):
    def __init__(self, centre: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.centre, self.weights = nn.Buffer(centre), nn.Buffer(weights.T.contiguous())

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features - self.centre) @ self.weights


def _fit(features: Tensor, classes: Tensor) -> tuple[_Head, Tensor]:
    """The head, and each picture's logits as if it had not been in its class's mean."""
    centre = features.mean(0)
    features = F.normalize(features - centre)
    sums = features.new_zeros(int(classes.max()) + 1, features.shape[1]).index_add_(0, classes, features)
    directions = F.normalize(sums)
    logits = features @ directions.T
    scale = OWN_LOGIT / logits.gather(1, classes[:, None]).mean().clamp(min=1e-6)
    own_left_out = (features * F.normalize(sums[classes] - features)).sum(1, keepdim=True)
    return _Head(centre, scale * directions), scale * logits.scatter(1, classes[:, None], own_left_out)


def _with_head(backbone: nn.Module, head: _Head) -> nn.Module:
    """The `Classifier` stays outermost, where the attack looks for its size."""
    if not isinstance(backbone, Classifier):
        return nn.Sequential(backbone, nn.Flatten(), head).eval()
    mean, std = backbone.mean.flatten().tolist(), backbone.std.flatten().tolist()
    return Classifier(nn.Sequential(backbone.network, head), mean, std, backbone.size, backbone.any_size).eval()
