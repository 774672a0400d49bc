"""Add APT to a torchattacks attack that you already use, and see whether the result transfers."""

import torch
import torchattacks

from apt_plugin import APT, load_model
from apt_plugin.data.examples import load_examples
from apt_plugin.data.pictures import read_square, to_batch

surrogate, victim = load_model("resnet18.a1_in1k"), load_model("resnet50.tv_in1k")  # both take images in [0, 1]
examples = load_examples(None, limit=2)  # sample photographs
images = to_batch([read_square(example.path, size=160) for example in examples], torch.device("cpu"))
targets = torch.tensor([example.target for example in examples])

yours = torchattacks.TIFGSM(surrogate, eps=16 / 255, alpha=2 / 255, steps=60, decay=1.0, len_kernel=5)
yours.set_mode_targeted_by_label(quiet=True)
adversarial = APT.from_attack(yours, patch_prob=0.3, seed=0)(images, targets)

for name, model in (("surrogate", surrogate), ("victim", victim)):
    print(f"{name}: {(model(adversarial).argmax(1) == targets).sum()} of {len(targets)} on target")
