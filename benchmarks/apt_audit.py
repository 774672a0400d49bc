"""Audits of classifiers that were trained on classes which ImageNet lacks. The command resumes.

DATA has the class folders `train` and `val`. Four victims are logistic regressions on frozen features, and the fifth is
a ResNet-18 that is fine-tuned end to end. The first audit makes the outsider's pictures; the others copy them.
"""

import argparse
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from tabulate import tabulate
from torch import Tensor, nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from apt_plugin import Classifier, audit
from apt_plugin.runs.audit.options import ATTACKERS
from plugin_runs.rates import format_rate

DINO, TUNED = "facebook/dinov2-small", "resnet18.a1_in1k"
FROZEN = ("convnext_tiny.fb_in1k", "swin_tiny_patch4_window7_224.ms_in1k", DINO, "mobilenetv2_100.ra_in1k")
NORMALIZE, EPOCHS = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD), 12


class Dino(nn.Module):
    def __init__(self, classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.body = AutoModel.from_pretrained(DINO)
        self.head = nn.Linear(self.body.config.hidden_size, classes)

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(pixel_values=images).pooler_output)


@torch.no_grad()
def regress(network: Any, images: Tensor, labels: Tensor) -> None:
    head, features = network.get_classifier(), []
    with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        for batch in images.split(8):
            network(NORMALIZE(batch))
    fitted = LogisticRegression(max_iter=1000).fit(torch.cat(features).numpy(), labels.numpy())
    head.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})


def fine_tune(network: nn.Module, images: Tensor, labels: Tensor) -> None:
    augment = v2.Compose([v2.RandomResizedCrop(224, (0.4, 1)), v2.RandomHorizontalFlip(), NORMALIZE])
    optimizer = torch.optim.AdamW(network.train().parameters(), 3e-4)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(12):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(torch.stack([*map(augment, images[rows])])), labels[rows]).backward()
            optimizer.step()


def victim(name: str, train: Path, saved: Path) -> nn.Module:
    torch.manual_seed(0)
    pictures = ImageFolder(train, v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]))
    classes = len(pictures.classes)
    network = (Dino(classes) if name == DINO else timm.create_model(name, pretrained=True, num_classes=classes)).eval()
    if not saved.exists():
        data = torch.stack([image for image, _ in pictures]), torch.tensor(pictures.targets)
        regress(network, *data)
        if name == TUNED:
            fine_tune(network, *data)
        save_file(network.state_dict(), saved)
    network.load_state_dict(load_file(saved))
    return Classifier(network, NORMALIZE.mean, NORMALIZE.std, 224).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--eps", nargs="+", type=int, default=[8, 16])
    parser.add_argument("--victims", nargs="+", default=[*FROZEN, TUNED], choices=[*FROZEN, TUNED])
    parser.add_argument("--attackers", nargs="+", default=ATTACKERS, choices=ATTACKERS)
    parser.add_argument("--out", type=Path, default=Path("runs/apt-audit"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rows, first = [], None
    for name in args.victims:
        folder = args.out / Path(name).stem
        model = victim(name, args.data / "train", folder.with_suffix(".safetensors"))
        summary = audit(model, args.data / "val", folder, eps=args.eps, attackers=args.attackers, baseline=first)
        first = first or folder
        rates = {f"{row['attacker']} {row['eps']}": format_rate(row) for row in summary["rates"]}
        rows.append({"victim": name, "clean": format_rate(summary["clean_accuracy"]), **rates})
    print(tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    main()
