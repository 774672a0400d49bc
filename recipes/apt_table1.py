"""Table 1 of the APT paper: targeted success of each method, from each surrogate to the other CNNs."""

from apt_experiment import METHODS, SIX_CNNS, SURROGATES, make_parser, run_setting
from tabulate import tabulate

from plugin_runs.rates import format_rate

# The table's last column, in the order of METHODS.
PUBLISHED = {
    "resnet50.tv_in1k": (37.1, 52.9, 67.0, 57.2, 63.9, 69.4),
    "densenet121.tv_in1k": (22.9, 34.2, 52.7, 43.2, 48.4, 57.1),
    "vgg16.tv_in1k": (6.2, 19.8, 39.2, 15.4, 27.8, 44.4),
    "inception_v3.tv_in1k": (4.2, 6.4, 19.3, 14.7, 14.4, 25.5),
}

parser = make_parser(__doc__)
parser.add_argument("--surrogates", nargs="+", default=SURROGATES)
parser.add_argument("--victims", nargs="+", default=SIX_CNNS)
parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
args = parser.parse_args()

for surrogate in args.surrogates:
    published = dict(zip(METHODS, PUBLISHED.get(surrogate, ()), strict=False))
    rows = []
    for method in args.methods:
        victims = [victim for victim in args.victims if victim != surrogate]
        summary = run_setting(args, surrogate, method, surrogates=[surrogate], victims=victims, method=method)
        cells = {
            name + " *" * rates["white_box"]: f"{rates['targeted']['rate']:.1%}"
            for name, rates in summary["models"].items()
        }
        mean = format_rate(summary["transfer"]["targeted"])
        rows.append({"method": method, **cells, "mean, without *": mean, "paper": published.get(method)})
    print(tabulate(rows, "keys", "github"), end="\n\n")
