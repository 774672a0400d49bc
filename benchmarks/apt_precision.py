"""Do bf16 and fp32 gradients succeed equally often? Both attack the same images with the same random draws."""

import argparse
from pathlib import Path

from tabulate import tabulate

from apt_plugin.runs.options import FIVE_CNNS, SURROGATE, RunOptions
from apt_plugin.runs.run import run
from plugin_runs.rates import format_rate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", required=True)
parser.add_argument("--eps", type=int, required=True)
parser.add_argument("--step-size", type=float, default=2)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--offset", type=int, default=64)
parser.add_argument("--limit", type=int, default=32)
parser.add_argument("--out", type=Path, default=Path("runs/apt-precision"))
settings = vars(parser.parse_args())
out = settings.pop("out")

surrogate, *victims = (f"{name}@size=299" for name in (SURROGATE, *FIVE_CNNS))
settings |= {"surrogates": [surrogate], "victims": victims}

rows = []
for precision in ("bf16", "fp32"):
    summary = run(
        out / f"eps{settings['eps']}-{precision}", RunOptions(**settings, method="apt-di-ti", precision=precision)
    )
    rates = (summary["models"][surrogate]["targeted"], *map(summary["transfer"].get, ("targeted", "untargeted")))
    rows.append([precision, *map(format_rate, rates)])
print(tabulate(rows, ["precision", "surrogate, targeted", "five CNNs, targeted", "five CNNs, untargeted"], "github"))
