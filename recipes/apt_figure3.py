"""Figure 3 of the APT paper: transfer against the share p of patches that are restored."""

import matplotlib.pyplot as plt
from apt_experiment import METHODS, SIX_CNNS, make_parser, run_setting

from apt_plugin.attack.methods import METHODS as PARTS
from apt_plugin.runs.options import SURROGATE
from plugin_runs.rates import format_rate

parser = make_parser(__doc__)
parser.add_argument("--surrogate", default=SURROGATE)
parser.add_argument("--victims", nargs="+", default=SIX_CNNS)
parser.add_argument("--methods", nargs="+", default=METHODS[3:], choices=METHODS[3:])
parser.add_argument("--shares", nargs="+", type=float, default=[0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
args = parser.parse_args()

victims = [victim for victim in args.victims if victim != args.surrogate]
figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
for method in args.methods:
    rates = []
    for share in args.shares:
        # Two of the points are rows of Table 1, and use its run folders.
        named = method if share else method.removeprefix("apt-")
        suffix = [] if share == PARTS[named].patch_prob else [f"p{share}"]
        options = {"surrogates": [args.surrogate], "victims": victims, "method": named, "patch_prob": share}
        summary = run_setting(args, args.surrogate, named, *suffix, **options)
        rates.append(summary["transfer"]["targeted"])
        print(f"{method} p={share:g}: {format_rate(rates[-1])}")
    axes.plot(args.shares, [100 * rate["rate"] for rate in rates], marker="o", label=method)
    axes.fill_between(args.shares, *([100 * rate["interval"][end] for rate in rates] for end in (0, 1)), alpha=0.15)
axes.set(xlabel="share of patches restored, p", ylabel="targeted success (%), with 95% interval", ylim=(0, 100))
axes.set_title(f"From {args.surrogate}, {summary['examples']} images, {args.steps} steps")
axes.legend()
figure.savefig(args.out / "figure3.png", dpi=120)
print(f"Saved {args.out / 'figure3.png'}")
