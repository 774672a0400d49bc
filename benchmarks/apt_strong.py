"""`strong` beside its peers, all on the same engine. Each setting is a run folder, so the command resumes.

A setting is METHOD[:STEPS[:SURROGATE[:EPS]]]. Times are medians over batches; run nothing else meanwhile.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib.pyplot as plt
import torch
import torchattacks
from tabulate import tabulate

from apt_plugin import load_model
from apt_plugin.losses import cross_entropy_loss
from apt_plugin.methods import METHODS
from apt_plugin.options import FIVE_CNNS, SURROGATE, RunOptions
from apt_plugin.run import run
from apt_plugin.summary import success_rate
from apt_plugin.transforms.di_ti import DI_PROBABILITY, DI_RATE, TI_LENGTH
from apt_plugin.transforms.views import RandomViews
from plugin_runs.folder import RunFolder
from plugin_runs.rates import format_rate

VIT = "google/vit-base-patch16-224"
HELD_OUT = ("vgg16.tv_in1k", "inception_resnet_v2.tf_in1k")  # never scored on the tune rows
TUNE_ROWS = 64
STRONG = METHODS["strong"]
ABLATIONS = {
    "sign-steps": replace(STRONG, reach=None),
    "exact-relu": replace(STRONG, features=replace(STRONG.features, relu_width=0)),
    "whole-branches": replace(STRONG, features=replace(STRONG.features, branch_gain=1)),
    "no-mixing": replace(STRONG, features=replace(STRONG.features, mix_prob=0)),
    "one-size": replace(STRONG, transform=RandomViews(sizes=(1,))),
    "no-ramp": replace(STRONG, transform=RandomViews(first_strength=1)),
    "no-ti": replace(STRONG, kernel=None),
    "with-patches": replace(STRONG, patch_prob=0.1),
}
# TIFGSM's images come from our loop, which the tests show to be the same; its time comes from its own.
METHODS.update(ABLATIONS, TIFGSM=replace(METHODS["di-ti"], loss=cross_entropy_loss))


def tifgsm_seconds(steps: int, timed_steps: int = 10) -> float:
    settings = {"decay": 1.0, "len_kernel": TI_LENGTH, "resize_rate": DI_RATE, "diversity_prob": DI_PROBABILITY}
    attack = torchattacks.TIFGSM(load_model(SURROGATE), 16 / 255, 2 / 255, timed_steps, **settings)
    torch.manual_seed(0)
    started = time.perf_counter()
    attack(torch.rand(8, 3, 299, 299), torch.arange(8))
    return (time.perf_counter() - started) / 8 / timed_steps * steps


def measure(args: argparse.Namespace, setting: str) -> dict[str, Any]:
    parts = setting.split(":")
    method, steps, surrogate, eps = (*parts, *("", "300", SURROGATE, "16")[len(parts) :])
    cnns = [name for name in (SURROGATE, *FIVE_CNNS) if name != surrogate]
    cnns = [name for name in cnns if args.offset >= TUNE_ROWS or name not in HELD_OUT]
    folder = args.out / f"{method}_{steps}_{surrogate}_{eps}_{args.offset}_{args.limit}"
    rows = {"data": args.data, "offset": args.offset, "limit": args.limit}
    run(
        folder,
        RunOptions(surrogates=[surrogate], victims=[*cnns, VIT], method=method, steps=int(steps), eps=int(eps), **rows),
    )
    records = RunFolder(folder).records()
    return {
        "setting": setting,
        "CNNs": success_rate(records, cnns),
        "held out": success_rate(records, HELD_OUT),
        "ViT": success_rate(records, [VIT]),
        "s per image": tifgsm_seconds(int(steps)) if method == "TIFGSM" else median(r["seconds"] for r in records),
    }


def plot(results: list[dict[str, Any]], path: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    for panel, victims in zip(panels, ("CNNs", "ViT"), strict=True):
        for result in results:
            share, (low, high) = 100 * result[victims]["rate"], (100 * end for end in result[victims]["interval"])
            bars = [[share - low], [high - share]]
            panel.errorbar(result["s per image"], share, bars, fmt="o", capsize=3, label=result["setting"])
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
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    results = [measure(args, setting) for setting in args.settings]
    cells = [{key: format_rate(v) if isinstance(v, dict) else v for key, v in row.items()} for row in results]
    print(tabulate(cells, "keys", "github", floatfmt=".1f"))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
