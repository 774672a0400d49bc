"""Time per step and peak memory of APT, beside torchattacks and ART, on ResNet-50 at 299 px.

Each time covers a whole call, with APT's preparation of the model. The contestants take turns, so that a
change in the machine's load reaches them all. Each one's memory is measured in a process of its own.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

import torch
import torchattacks
from art.attacks.evasion import MomentumIterativeMethod
from art.estimators.classification import PyTorchClassifier
from tabulate import tabulate

from apt_plugin import APT, load_model
from apt_plugin.art import APTAttack
from apt_plugin.options import SURROGATE
from apt_plugin.transforms.di_ti import DI_PROBABILITY, DI_RATE, TI_LENGTH

EPS, STEP, PIXELS = 16 / 255, 2 / 255, 299
# contestant: its peer, and the speed-up that it must reach on a CPU with native bf16
TARGETS = {
    "TIFGSM": None,
    "APT bf16": ("TIFGSM", 4.0),
    "APT fp32": ("TIFGSM", 1.6),
    "APT bf16 odi": ("APT bf16", 1 / 1.3),
    "MomentumIterativeMethod": None,
    "APTAttack bf16": ("MomentumIterativeMethod", 4.0),
}


def make_call(name: str, model: torch.nn.Module, batch: int, steps: int) -> Callable[[], object]:
    images, targets = torch.rand(batch, 3, PIXELS, PIXELS), torch.arange(batch)
    if name in ("MomentumIterativeMethod", "APTAttack bf16"):
        classifier = PyTorchClassifier(
            model, torch.nn.CrossEntropyLoss(), images.shape[1:], 1000, clip_values=(0, 1), device_type="cpu"
        )
        settings = {"eps": EPS, "eps_step": STEP, "max_iter": steps, "targeted": True, "verbose": False}
        if name == "MomentumIterativeMethod":
            art_attack = MomentumIterativeMethod(classifier, batch_size=batch, **settings)
        else:
            art_attack = APTAttack(classifier, batch_size=batch, precision="bf16", **settings)
        return lambda: art_attack.generate(images.numpy(), targets.numpy())
    if name == "TIFGSM":
        attack = torchattacks.TIFGSM(
            model, EPS, STEP, steps, decay=1.0, len_kernel=TI_LENGTH, resize_rate=DI_RATE, diversity_prob=DI_PROBABILITY
        )
    else:
        method = "apt-odi-ti" if name.endswith("odi") else "apt-di-ti"
        attack = APT(model, EPS, STEP, steps, method, precision=name.split()[1])
    attack.set_mode_targeted_by_label(quiet=True)
    return lambda: attack(images, targets)


def peak_megabytes(name: str, batch: int) -> int:
    command = [sys.executable, __file__, "--memory-of", name, "--batch", str(batch)]
    return int(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument(
        "--steps", type=int, default=20, help="of ours; the peers, which prepare nothing, take a quarter"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--memory", nargs="*", choices=TARGETS, default=["TIFGSM", "APT bf16", "APT fp32"])
    parser.add_argument("--memory-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.memory_of:
        make_call(args.memory_of, load_model(SURROGATE), args.batch, steps=3)()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        return

    # First, because a child starts with its parent's high-water mark.
    memory = {name: peak_megabytes(name, args.batch) for name in args.memory}
    model = load_model(SURROGATE)
    times: dict[str, list[float]] = {name: [] for name in args.only}
    for name in times:
        make_call(name, model, args.batch, steps=1)()
    for _ in range(args.rounds):
        for name, samples in times.items():
            steps = args.steps if TARGETS[name] else max(1, args.steps // 4)
            call = make_call(name, model, args.batch, steps)
            started = time.perf_counter()
            call()
            samples.append(1000 * (time.perf_counter() - started) / steps / args.batch)

    rows = []
    for name, samples in times.items():
        peer, target = TARGETS[name] or (None, None)
        speed_up = f"{median(times[peer]) / median(samples):.2f}x {peer} (target {target:.2f})" if peer in times else ""
        rows.append(
            [name, f"{median(samples):.0f} ({min(samples):.0f}-{max(samples):.0f})", speed_up, memory.get(name)]
        )
    print(f"batch {args.batch}, {torch.get_num_threads()} threads, {args.rounds} rounds")
    print(tabulate(rows, ["attack", "ms per image and step", "speed-up", "peak MB"], "github"))


if __name__ == "__main__":
    main()
