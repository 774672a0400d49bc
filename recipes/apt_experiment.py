"""What the recipes for the APT paper share: their arguments, and one resumable run per setting."""

import argparse
import re
from pathlib import Path
from typing import Any

from apt_plugin.models.names import split_defence, split_size
from apt_plugin.runs.options import FIVE_CNNS, SURROGATE, RunOptions
from apt_plugin.runs.run import run
from apt_plugin.runs.summary import PLUGIN, Summary, summarize
from plugin_runs.folder import RunFolder

SIX_CNNS = (SURROGATE, *FIVE_CNNS)
SURROGATES = SIX_CNNS[:4]
METHODS = ("di-ti", "rdi-ti", "odi-ti", "apt-di-ti", "apt-rdi-ti", "apt-odi-ti")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", help="the NIPS 2017 folder, or any data set of apt-attack (default: samples)")
    parser.add_argument("--size", type=int, default=16, help="number of images; the paper uses 1000 (default: 16)")
    parser.add_argument("--offset", type=int, default=0, help="first row")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--pixels", type=int, default=299)
    parser.add_argument("--out", type=Path, default=Path("runs/apt-paper"), help="holds one run folder per setting")
    parser.add_argument("--device", default="auto")
    return parser


def unresized(name: str, pixels: int) -> str:
    """The paper feeds every CNN the images at their own size, not at the size that it was trained on."""
    model, _ = split_defence(name)
    return name if split_size(model)[1] else f"{model}@size={pixels}{name.removeprefix(model)}"


def run_setting(args: argparse.Namespace, *name: object, **options: Any) -> Summary:
    """A folder that holds more images than are asked for is read in part: no image depends on later batches."""
    folder = RunFolder(args.out / re.sub(r"[^\w.-]+", "_", "_".join(map(str, name))))
    limit = max(args.size, folder.config(PLUGIN)["settings"]["limit"]) if folder.records() else args.size
    shared = {"data": args.data, "limit": limit, "offset": args.offset, "steps": args.steps, "size": args.pixels}
    for role in ("surrogates", "victims"):
        options[role] = [unresized(model, args.pixels) for model in options[role]]
    run(folder.path, RunOptions(**shared, device=args.device, **options))
    return summarize(folder.config(PLUGIN), sorted(folder.records(), key=lambda record: record["row"])[: args.size])
