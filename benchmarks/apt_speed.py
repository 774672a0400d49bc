"""Time per step and peak memory of APT, beside torchattacks and ART, on ResNet-50 at 299 px.

Every DI attack enlarges the images in the same seven steps of ten, since chance would otherwise decide how much
work each has. What a call costs once, whatever its number of steps, is shown apart. So each attack first warms up for
three steps, and its next ten are timed. The contestants take turns, so that a change in the machine's load reaches
them all. Each one's memory is measured in a process of its own.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from statistics import median
from types import SimpleNamespace

import torch
import torchattacks
from art.attacks.evasion import MomentumIterativeMethod
from art.estimators.classification import PyTorchClassifier
from tabulate import tabulate

from apt_plugin import APT, load_model
from apt_plugin.art import APTAttack
from apt_plugin.options import SURROGATE
from apt_plugin.transforms import Transform
from apt_plugin.transforms.di_ti import DI_RATE, TI_LENGTH
from apt_plugin.transforms.odi import object_diverse_input

EPS, STEP, PIXELS = 16 / 255, 2 / 255, 299
DI_SCHEDULE = (1, 1, 0, 1, 1, 0, 1, 1, 0, 1)
WARM_UP = 3  # steps, which include both of DI's sizes
# contestant: its peer, and the speed-up that it must reach on a CPU with native bf16
TARGETS = {
    "TIFGSM": None,
    "APT bf16": ("TIFGSM", 4.0),
    "APT fp32": ("TIFGSM", 1.6),
    "APT bf16 odi": ("APT bf16", 1 / 1.3),
    "MomentumIterativeMethod": None,
    "APTAttack bf16": ("MomentumIterativeMethod", 4.0),
}


class Stopwatch:
    """A transform that notes when each step begins."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.steps: list[float] = []

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        self.steps.append(time.perf_counter())
        return self.transform(images)


def scheduled_di() -> Transform:
    schedule = cycle(DI_SCHEDULE)
    return lambda images: torchattacks.TIFGSM.input_diversity(
        SimpleNamespace(resize_rate=DI_RATE, diversity_prob=next(schedule)), images
    )


def measure(name: str, model: torch.nn.Module, batch: int, steps: int) -> tuple[float, float]:
    """Milliseconds per image and step, and the call's other seconds."""
    timed, steps = steps, WARM_UP + steps + 1
    images, targets = torch.rand(batch, 3, PIXELS, PIXELS), torch.arange(batch)
    transform = Stopwatch(object_diverse_input if name.endswith("odi") else scheduled_di())
    if name in ("MomentumIterativeMethod", "APTAttack bf16"):
        classifier = PyTorchClassifier(
            model, torch.nn.CrossEntropyLoss(), images.shape[1:], 1000, clip_values=(0, 1), device_type="cpu"
        )
        settings = {"eps": EPS, "eps_step": STEP, "max_iter": steps, "targeted": True, "verbose": False}
        if name == "MomentumIterativeMethod":
            attack = MomentumIterativeMethod(classifier, batch_size=batch, **settings)
            gradient, transform = classifier.loss_gradient, Stopwatch(lambda images: images)
            classifier.loss_gradient = lambda x, y: gradient(transform(x), y)
        else:
            attack = APTAttack(classifier, batch_size=batch, precision="bf16", transform=transform, **settings)
        call = partial(attack.generate, images.numpy(), targets.numpy())
    else:
        if name == "TIFGSM":
            attack = torchattacks.TIFGSM(model, EPS, STEP, steps, decay=1.0, len_kernel=TI_LENGTH)
            attack.input_diversity = transform
        else:
            attack = APT(model, EPS, STEP, steps, precision=name.split()[1], transform=transform)
        attack.set_mode_targeted_by_label(quiet=True)
        call = partial(attack, images, targets)
    started = time.perf_counter()
    call()
    ended = time.perf_counter()
    per_step = (transform.steps[-1] - transform.steps[WARM_UP]) / timed
    return 1000 * per_step / batch, ended - started - per_step * steps


def peak_megabytes(name: str, batch: int) -> int:
    command = [sys.executable, __file__, "--memory-of", name, "--batch", str(batch)]
    return int(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def spread(values: Sequence[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}}-{max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--memory", nargs="*", choices=TARGETS, default=["TIFGSM", "APT bf16", "APT fp32"])
    parser.add_argument("--memory-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.memory_of:
        measure(args.memory_of, load_model(SURROGATE), args.batch, steps=1)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        return

    # First, because a child starts with its parent's high-water mark.
    memory = {name: peak_megabytes(name, args.batch) for name in args.memory}
    model = load_model(SURROGATE)
    for name in args.only:
        if TARGETS[name]:  # a first call also checks the tuned model
            measure(name, model, min(2, args.batch), steps=1)
    rounds = [
        {name: measure(name, model, args.batch, len(DI_SCHEDULE)) for name in args.only} for _ in range(args.rounds)
    ]

    rows = []
    for name in args.only:
        times, preparations = zip(*(results[name] for results in rounds), strict=True)
        peer, target = TARGETS[name] or (None, None)
        speed_up = ""
        if peer in args.only:
            ratios = [results[peer][0] / results[name][0] for results in rounds]
            speed_up = f"{spread(ratios, '.2f')} x {peer}; target {target:.2f}"
        rows.append([name, spread(times, ".0f"), speed_up, f"{median(preparations):.1f}", memory.get(name)])
    print(f"batch {args.batch}, {torch.get_num_threads()} threads; median (range) of {args.rounds} rounds")
    print(tabulate(rows, ["attack", "ms per image and step", "speed-up", "once per call, s", "peak MB"], "github"))


if __name__ == "__main__":
    main()
