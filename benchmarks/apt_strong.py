"""`strong` beside its peers, all on the same engine. Each setting is a run folder, so the command resumes.

A setting is METHOD[:STEPS[:SURROGATES[:EPS[:IMAGES]]]], and an empty part keeps its default. SURROGATES is `trio` or
`resnet`. A shared host's speed drifts over a long run, so `--time` times the methods in turns, and beside
them the yardstick: 300 steps of `cfm-rdi-ti` from ResNet-50. Run nothing else meanwhile.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch
from more_itertools import map_reduce
from tabulate import tabulate

from apt_plugin import APT, load_model
from apt_plugin.attack.losses import logit_loss, margin_loss, soft_margin_loss
from apt_plugin.attack.methods import METHODS
from apt_plugin.attack.transforms.views import RandomViews
from apt_plugin.data.pictures import to_batch
from apt_plugin.runs.options import FIVE_CNNS, SURROGATE, TRIO, RunOptions
from apt_plugin.runs.run import run
from apt_plugin.runs.summary import success_rate
from plugin_runs.folder import RunFolder
from plugin_runs.rates import format_rate

TUNE_VICTIMS = ("convnext_tiny.fb_in1k", "google/vit-base-patch16-224")
MODERN = (*TUNE_VICTIMS, "swin_tiny_patch4_window7_224.ms_in1k", "clip:ViT-B-16-SigLIP/webli")
CNNS = tuple(f"{name}@size=299" for name in FIVE_CNNS)
SURROGATES = {"trio": TRIO, "resnet": (f"{SURROGATE}@size=299",)}  # the peers' authors feed ResNet-50 299 px
YARDSTICK = RunOptions(surrogates=SURROGATES["resnet"], method="cfm-rdi-ti", steps=300)
TUNE_ROWS = 64
ROUNDS, WARM_UP, TIMED_STEPS, BATCH = 2, 3, 12, 8  # whole rounds of the trio
STRONG = METHODS["strong"]
ABLATIONS = {
    "sign-steps": replace(STRONG, averaging=None),
    "fixed-radius": replace(STRONG, averaging=replace(STRONG.averaging, first_radius=1)),
    "no-root": replace(STRONG, averaging=replace(STRONG.averaging, root=False)),
    "logit-loss": replace(STRONG, loss=logit_loss),
    "exact-relu": replace(STRONG, features=replace(STRONG.features, relu_width=0)),
    "whole-branches": replace(STRONG, features=replace(STRONG.features, branch_gain=1)),
    "sharp-attention": replace(STRONG, features=replace(STRONG.features, attention_gain=1)),
    "no-own-class": replace(STRONG, own_class_weight=0, loss=partial(soft_margin_loss, rival_weight=0.7)),
    "long-reach": replace(STRONG, averaging=replace(STRONG.averaging, reach=(4, 5))),
    "full-size": replace(STRONG, transform=RandomViews(share=1)),
    "black-border": replace(STRONG, transform=RandomViews(padding="zeros")),
    "no-flip": replace(STRONG, transform=RandomViews(flip_prob=0)),
    "no-ramp": replace(STRONG, transform=RandomViews(first_strength=1)),
    "full-views": replace(STRONG, transform=RandomViews(eps_power=0)),
    "no-ti": replace(STRONG, kernel=None),
    "with-patches": replace(STRONG, patch_prob=0.1),
}
METHODS.update(ABLATIONS)
shared_model = cache(load_model)


def time_once(method: str, surrogates: Sequence[str]) -> tuple[float, float]:
    """Seconds per image: for one step, and for what a call costs besides its steps."""
    marks: list[float] = []
    attack = APT(list(map(shared_model, surrogates)), steps=WARM_UP + TIMED_STEPS, method=method)
    attack.on_step = lambda *_: marks.append(time.perf_counter())
    started = time.perf_counter()
    attack(torch.rand(BATCH, 3, 299, 299), torch.arange(BATCH))
    step = (marks[-1] - marks[-1 - TIMED_STEPS]) / TIMED_STEPS
    return step / BATCH, max(0, time.perf_counter() - started - step * len(marks)) / BATCH


def seconds_per_image(runs: list[RunOptions]) -> list[float]:
    attacks = dict.fromkeys((options.method, options.surrogates) for options in runs)
    rounds = [{attack: time_once(*attack) for attack in attacks} for _ in range(ROUNDS)]
    timings = ([times[options.method, options.surrogates] for times in rounds] for options in runs)
    return [median(o.steps * step + rest for step, rest in found) for o, found in zip(runs, timings, strict=True)]


def parse(args: argparse.Namespace, setting: str) -> RunOptions:
    parts = zip_longest(setting.split(":"), ("strong", 300, "trio", 16, args.limit))
    method, steps, kind, eps, limit = (given or default for given, default in parts)
    surrogates = TRIO[:1] if kind == "resnet" and METHODS[method].works_small else SURROGATES[kind]
    victims = TUNE_VICTIMS if args.offset < TUNE_ROWS else (*MODERN, *(CNNS if int(eps) == 16 else ()))
    rows = {"offset": args.offset, "limit": int(limit)}
    return RunOptions(args.data, surrogates, victims, method, steps=int(steps), eps=int(eps), **rows)


def run_folder(out: Path, options: RunOptions) -> Path:
    parts = (options.method, options.steps, len(options.surrogates), options.eps, options.offset, options.limit)
    return out / "_".join(map(str, parts))


@torch.no_grad()
def margins(out: Path, options: RunOptions) -> torch.Tensor:
    """Per image: the target's lead over the next class, in standard deviations of the logits, averaged over victims.

    On a few images, this tells settings apart far better than success does.
    """
    folder, leads = RunFolder(run_folder(out, options)), []
    images = to_batch([folder.image(record["image"]) for record in folder.records()], torch.device("cpu"))
    targets = torch.tensor([record["target"] for record in folder.records()])
    for model in map(shared_model, TUNE_VICTIMS):
        logits = torch.cat([model(batch) for batch in images.split(BATCH)])
        leads.append(-margin_loss(logits, targets) / logits.std(1))
    return torch.stack(leads).mean(0)


def measure(out: Path, options: RunOptions) -> dict[str, Any]:
    folder = run_folder(out, options)
    run(folder, options)
    records = RunFolder(folder).records()
    groups = {"modern": MODERN, **{name[:12]: [name] for name in MODERN}, "five CNNs": CNNS}
    return {group: success_rate(records, names) for group, names in groups.items()} | {
        "surrogates": success_rate(records, options.surrogates),
        "modern, untargeted": success_rate(records, MODERN, "untargeted", only_correct=True),
    }


def plot(results: list[dict[str, Any]], runs: list[RunOptions], yardstick: float, path: Path) -> None:
    """Against seconds at eps 16, and against eps for the runs that are as long as an attack's one at the least eps."""
    figure, (by_time, by_eps) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    attacks = map_reduce(zip(runs, results, strict=True), lambda pair: (pair[0].method, len(pair[0].surrogates)))
    for (method, count), pairs in attacks.items():
        steps = min((options for options, _ in pairs), key=lambda options: options.eps).steps
        timed = {result["s per image"]: result["modern"] for options, result in pairs if options.eps == 16}
        sized = {options.eps: result["modern"] for options, result in pairs if options.steps == steps}
        for panel, rates in ((by_time, timed), (by_eps, sized)):
            points = 100 * np.array([[rates[x]["rate"], *rates[x]["interval"]] for x in sorted(rates)]).reshape(-1, 3).T
            label = f"{method}, {'the trio' if count > 1 else 'ResNet-50'}"
            panel.errorbar(sorted(rates), points[0], abs(points[1:] - points[0]), fmt="o-", capsize=3, label=label)
    by_time.axvline(yardstick, color="grey", linestyle=":")
    by_time.text(yardstick, 3, "300 steps of cfm-rdi-ti from ResNet-50 ", color="grey", ha="right")
    by_time.set(xlabel="seconds per image, at eps 16", xlim=0, ylim=(0, 102))
    by_time.set_ylabel("targeted success on four modern victims (%)")
    by_eps.set(xlabel="eps, in 8-bit levels", xticks=sorted({options.eps for options in runs}))
    by_eps.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", help=f"methods include {', '.join(ABLATIONS)}")
    parser.add_argument("--data", required=True, help="the NIPS 2017 folder")
    parser.add_argument("--offset", type=int, default=TUNE_ROWS)
    parser.add_argument("--limit", type=int, default=48)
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
        yardstick, *times = seconds_per_image([YARDSTICK, *runs])
        for result, seconds in zip(results, times, strict=True):
            result |= {"s per image": seconds, "% of the yardstick": 100 * seconds / yardstick}
    cells = [{key: format_rate(v) if isinstance(v, dict) else v for key, v in row.items()} for row in results]
    print(tabulate(cells, "keys", "github", floatfmt=".1f"))
    if args.plot:
        plot(results, runs, yardstick, args.plot)


if __name__ == "__main__":
    main()
