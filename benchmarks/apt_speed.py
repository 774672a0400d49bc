"""Time per step and peak memory of APT, beside torchattacks and ART, on ResNet-50 at 299 px.

Every DI attack enlarges the images in the same seven steps of ten, since chance would otherwise decide how much
work each has. What a call costs once, whatever its number of steps, is shown apart. So each attack first warms up for
three steps, and its next ten are timed. The contestants take turns, so that a change in the machine's load reaches
them all. Each has a process of its own, or the others would run faster on the heap that APT has retained.
"""

import argparse
import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import cycle
from multiprocessing import get_context
from statistics import median
from types import SimpleNamespace

import timm
import torch
import torchattacks
from tabulate import tabulate

from apt_plugin import APT, Classifier, load_model
from apt_plugin.attack.transforms import Transform
from apt_plugin.attack.transforms.di_ti import DI_RATE, TI_LENGTH
from apt_plugin.attack.transforms.odi import object_diverse_input
from apt_plugin.runs.options import SURROGATE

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
WHOLE_CALL = 30  # steps


@cache
def shared_model(device: str, random_weights: bool) -> torch.nn.Module:
    if random_weights:
        return Classifier(timm.create_model(SURROGATE), size=PIXELS, any_size=True).to(device).eval()
    return load_model(f"{SURROGATE}@size={PIXELS}", device)


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch:
    """A transform that notes when each step begins."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.steps: list[float] = []

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        self.steps.append(now())
        return self.transform(images)


def scheduled_di() -> Transform:
    schedule = cycle(DI_SCHEDULE)
    return lambda images: torchattacks.TIFGSM.input_diversity(
        SimpleNamespace(resize_rate=DI_RATE, diversity_prob=next(schedule)), images
    )


def measure(name: str, args: argparse.Namespace) -> tuple[float, float, int]:
    """Milliseconds per image and step, the call's other seconds, and the process's peak megabytes."""
    model, batch, timed = shared_model(args.device, args.random_weights), args.batch, args.steps
    steps = WARM_UP + timed + 1
    images, targets = torch.rand(batch, 3, PIXELS, PIXELS), torch.arange(batch)
    transform = Stopwatch(object_diverse_input if name.endswith("odi") else scheduled_di())
    if name in ("MomentumIterativeMethod", "APTAttack bf16"):
        from art.attacks.evasion import MomentumIterativeMethod
        from art.estimators.classification import PyTorchClassifier

        from apt_plugin.art import APTAttack

        kind = "cpu" if args.device == "cpu" else "gpu"
        classifier = PyTorchClassifier(
            model, torch.nn.CrossEntropyLoss(), images.shape[1:], 1000, clip_values=(0, 1), device_type=kind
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
    started = now()
    call()
    ended = now()
    per_step = (transform.steps[-1] - transform.steps[WARM_UP]) / timed
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return 1000 * per_step / batch, ended - started - per_step * steps, peak


def spread(values: Sequence[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}}-{max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--steps", type=int, default=len(DI_SCHEDULE), help="timed steps, in tens")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    args = parser.parse_args()
    with ExitStack() as stack:
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in args.only}
        rounds = [
            {name: processes[name].submit(measure, name, args).result() for name in args.only}
            for _ in range(args.rounds)
        ]

    def whole_call(step: float, once: float, _: int) -> float:
        return WHOLE_CALL * args.batch * step / 1000 + once

    rows = []
    for name in args.only:
        times, preparations, peaks = zip(*(results[name] for results in rounds), strict=True)
        peer, target = TARGETS[name] or (None, None)
        speed_up = call_speed_up = ""
        if peer in args.only:
            ratios = [results[peer][0] / results[name][0] for results in rounds]
            speed_up = f"{spread(ratios, '.2f')} x {peer}; target {target:.2f}"
            later = rounds[1:] or rounds  # a model's first call also checks it
            call_speed_up = spread([whole_call(*found[peer]) / whole_call(*found[name]) for found in later], ".2f")
        rows.append([name, spread(times, ".3g"), speed_up, f"{median(preparations):.2f}", call_speed_up, max(peaks)])
    print(f"batch {args.batch}, {args.device}, {torch.get_num_threads()} threads; medians of {args.rounds} rounds")
    columns = ["attack", "ms per image and step", "speed-up", "once per call, s", f"over {WHOLE_CALL} steps", "peak MB"]
    print(tabulate(rows, columns, "github"))


if __name__ == "__main__":
    main()
