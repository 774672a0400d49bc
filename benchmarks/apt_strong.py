"""`strong` beside its peers, all on the same engine. Each setting is a run folder, so the command resumes.

A setting is METHOD[:STEPS[:SURROGATE[:EPS[:IMAGES]]]], and an empty part keeps its default. A shared host's speed
drifts over a long run, so `--time` times the methods in turns. Run nothing else meanwhile.
"""

import argparse
import time
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
import torch
import torchattacks
from tabulate import tabulate

from apt_plugin import APT, load_model
from apt_plugin.attack.losses import cross_entropy_loss, logit_loss, margin_loss
from apt_plugin.attack.methods import METHODS
from apt_plugin.attack.transforms.di_ti import DI_PROBABILITY, DI_RATE, TI_LENGTH
from apt_plugin.attack.transforms.views import RandomViews
from apt_plugin.data.pictures import to_batch
from apt_plugin.runs.options import FIVE_CNNS, SURROGATE, RunOptions
from apt_plugin.runs.run import run
from apt_plugin.runs.summary import success_rate
from plugin_runs.folder import RunFolder
from plugin_runs.rates import format_rate

VIT = "google/vit-base-patch16-224"
HELD_OUT = ("vgg16.tv_in1k", "inception_resnet_v2.tf_in1k")  # never scored on the tune rows
TUNE_ROWS = 64
ROUNDS, WARM_UP, TIMED_STEPS, BATCH = 3, 4, 10, 8
STRONG = METHODS["strong"]
ABLATIONS = {
    "sign-steps": replace(STRONG, averaging=None),
    "fixed-radius": replace(STRONG, averaging=replace(STRONG.averaging, first_radius=1)),
    "no-root": replace(STRONG, averaging=replace(STRONG.averaging, root=False)),
    "logit-loss": replace(STRONG, loss=logit_loss),
    "exact-relu": replace(STRONG, features=replace(STRONG.features, relu_width=0)),
    "whole-branches": replace(STRONG, features=replace(STRONG.features, branch_gain=1)),
    "no-mixing": replace(STRONG, features=replace(STRONG.features, mix_prob=0)),
    "one-size": replace(STRONG, transform=RandomViews(sizes=(1,))),
    "black-border": replace(STRONG, transform=RandomViews(padding="zeros")),
    "no-flip": replace(STRONG, transform=RandomViews(flip_prob=0)),
    "no-ramp": replace(STRONG, transform=RandomViews(first_strength=1)),
    "no-ti": replace(STRONG, kernel=None),
    "lean": replace(  # without the five parts that do not pay in a short run
        STRONG,
        averaging=replace(STRONG.averaging, first_radius=1, root=False),
        transform=RandomViews(padding="zeros", flip_prob=0, first_strength=1),
    ),
    "with-patches": replace(STRONG, patch_prob=0.1),
}
# TIFGSM's images come from our loop, which the tests show to be the same; its time comes from its own.
METHODS.update(ABLATIONS, TIFGSM=replace(METHODS["di-ti"], loss=cross_entropy_loss))


def time_once(method: str, surrogate: str) -> tuple[float, float]:
    """Seconds per image: for one step, and for what a call costs besides its steps."""
    model, images, targets = load_model(surrogate), torch.rand(BATCH, 3, 299, 299), torch.arange(BATCH)
    marks: list[float] = []
    if method == "TIFGSM":
        settings = {"decay": 1.0, "len_kernel": TI_LENGTH, "resize_rate": DI_RATE, "diversity_prob": DI_PROBABILITY}
        attack = torchattacks.TIFGSM(model, steps=WARM_UP + TIMED_STEPS, **settings)
        model.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    else:
        attack = APT(model, steps=WARM_UP + TIMED_STEPS, method=method)
        attack.on_step = lambda *_: marks.append(time.perf_counter())
    started = time.perf_counter()
    attack(images, targets)
    step = (marks[-1] - marks[-1 - TIMED_STEPS]) / TIMED_STEPS
    return step / BATCH, max(0, time.perf_counter() - started - step * len(marks)) / BATCH


def seconds_per_image(runs: list[RunOptions]) -> list[float]:
    attacks = dict.fromkeys((options.method, options.surrogates[0]) for options in runs)
    rounds = [{attack: time_once(*attack) for attack in attacks} for _ in range(ROUNDS)]
    timings = ([times[options.method, options.surrogates[0]] for times in rounds] for options in runs)
    return [median(o.steps * step + rest for step, rest in found) for o, found in zip(runs, timings, strict=True)]


def parse(args: argparse.Namespace, setting: str) -> RunOptions:
    parts = zip_longest(setting.split(":"), ("strong", 300, SURROGATE, 16, args.limit))
    method, steps, surrogate, eps, limit = (given or default for given, default in parts)
    cnns = [name for name in (SURROGATE, *FIVE_CNNS) if name != surrogate]
    cnns = [name for name in cnns if args.offset >= TUNE_ROWS or name not in HELD_OUT]
    rows = {"offset": args.offset, "limit": int(limit)}
    return RunOptions(args.data, [surrogate], [*cnns, VIT], method, steps=int(steps), eps=int(eps), **rows)


def run_folder(out: Path, options: RunOptions) -> Path:
    parts = (options.method, options.steps, *options.surrogates, options.eps, options.offset, options.limit)
    return out / "_".join(map(str, parts))


@torch.no_grad()
def margins(out: Path, options: RunOptions) -> torch.Tensor:
    """Per image: the target's lead over the next class, in standard deviations of the logits, averaged over the CNNs.

    On a few images, this tells settings apart far better than success does.
    """
    folder, leads = RunFolder(run_folder(out, options)), []
    images = to_batch([folder.image(record["image"]) for record in folder.records()], torch.device("cpu"))
    targets = torch.tensor([record["target"] for record in folder.records()])
    for model in map(load_model, options.victims[:-1]):
        logits = torch.cat([model(batch) for batch in images.split(BATCH)])
        leads.append(-margin_loss(logits, targets) / logits.std(1))
    return torch.stack(leads).mean(0)


def measure(out: Path, options: RunOptions) -> dict[str, Any]:
    folder = run_folder(out, options)
    run(folder, options)
    records = RunFolder(folder).records()
    victims = {"CNNs": options.victims[:-1], "held out": HELD_OUT, "ViT": [VIT], "surrogate": options.surrogates}
    return {group: success_rate(records, names) for group, names in victims.items()}


def plot(results: list[dict[str, Any]], path: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    for panel, victims in zip(panels, ("CNNs", "ViT"), strict=True):
        for result in results:
            share, (low, high) = 100 * result[victims]["rate"], (100 * end for end in result[victims]["interval"])
            bars = [[share - low], [high - share]]
            panel.errorbar(
                result["s per image"], share, bars, fmt="o", capsize=3, label=":".join(result["setting"].split(":")[:2])
            )
        panel.set(title=victims, xscale="log", xlabel="seconds per image", ylim=(0, 100))
        panel.set_xticks([2, 5, 10, 20, 50], labels=["2", "5", "10", "20", "50"])
    panels[0].set_ylabel("targeted success (%), with 95% interval")
    panels[1].legend(title="method:steps")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", help=f"methods include TIFGSM and {', '.join(ABLATIONS)}")
    parser.add_argument("--data", required=True, help="the NIPS 2017 folder")
    parser.add_argument("--offset", type=int, default=TUNE_ROWS)
    parser.add_argument("--limit", type=int, default=64)
    parser.add_argument("--out", type=Path, default=Path("runs/apt-strong"))
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--plot", type=Path, help="implies --time")
    parser.add_argument("--margins", action="store_true", help="each setting's margin against the first's")
    args = parser.parse_args()
    runs = [parse(args, setting) for setting in args.settings]
    results = [
        {"setting": name, **measure(args.out, options)} for name, options in zip(args.settings, runs, strict=True)
    ]
    if args.margins:
        first, *others = (margins(args.out, options) for options in runs)
        results[0]["margin"] = f"{first.mean():.2f}"
        for result, other in zip(results[1:], others, strict=True):
            change = other - first
            result["margin"] = f"{change.mean():+.2f} (standard error {change.std() / len(change) ** 0.5:.2f})"
    if args.time or args.plot:
        for result, seconds in zip(results, seconds_per_image(runs), strict=True):
            result["s per image"] = seconds
    cells = [{key: format_rate(v) if isinstance(v, dict) else v for key, v in row.items()} for row in results]
    print(tabulate(cells, "keys", "github", floatfmt=".1f"))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
