"""The attack classes' own work, on few, many and large images. The model is nearly free."""

import time
from functools import partial

import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn

from apt_plugin import APT
from apt_plugin.art import APTAttack

STEPS = 10

model = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 10)).eval()
for count, side in ((8, 32), (8, 299), (64, 299), (1, 2048)):
    images, labels, cells = torch.rand(count, 3, side, side), torch.zeros(count, dtype=torch.long), []
    classifier = PyTorchClassifier(model, nn.CrossEntropyLoss(), (3, side, side), 10, clip_values=(0, 1))
    for method in ("apt-di-ti", "strong"):
        art = APTAttack(classifier, max_iter=STEPS, method=method, verbose=False)
        native = APT(model, steps=STEPS, method=method)
        for call in (partial(native, images, labels), partial(art.generate, images.numpy(), labels.numpy())):
            started = time.perf_counter()
            call()
            cells.append(f"{1000 * (time.perf_counter() - started) / STEPS / count:.1f}")
    print(f"| {count} of {side} px | {' | '.join(cells)} |", flush=True)
