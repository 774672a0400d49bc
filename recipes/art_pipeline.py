"""Attack an ART classifier that has a JPEG defence, at several values of eps."""

import numpy as np
import timm
import torch
from art.defences.preprocessor import JpegCompression
from art.estimators.classification import PyTorchClassifier

from apt_plugin.art import APTAttack, success_curve
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import read_square

examples = load_examples(None, limit=2)  # sample photographs
x = np.stack([np.asarray(read_square(example.path, size=160), np.float32).transpose(2, 0, 1) for example in examples])
targets = np.array([example.target for example in examples])

classifier = PyTorchClassifier(
    timm.create_model("resnet18.a1_in1k", pretrained=True),
    loss=torch.nn.CrossEntropyLoss(),
    input_shape=x.shape[1:],
    nb_classes=1000,
    clip_values=(0, 255),
    preprocessing=(255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    preprocessing_defences=JpegCompression(clip_values=(0, 255), quality=75, channels_first=True),
)
attack = APTAttack(classifier, eps=16, eps_step=2, max_iter=40, targeted=True, seed=0, verbose=False)

for eps, success in success_curve(attack, x, targets, eps_values=[0, 4, 16]).items():
    print(f"eps {eps:g}: {success['count']} of {success['total']} on target")
