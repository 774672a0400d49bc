"""The RIATIG paper's ablations: random mutation, other target images, other substitutes, and repeated generation."""

from pathlib import Path

from riatig_experiment import make_parser, run_row
from tabulate import tabulate

parser = make_parser(__doc__)
parser.add_argument("--other-targets", nargs="*", type=Path, default=[], help="the same cases with other pictures")
parser.add_argument("--redrawn", type=int, default=0, help="more runs on other seeds, which redraw missing targets")
parser.add_argument("--substitutes", nargs="*", default=[], help="word2vec:FILE, glove:FILE, wordnet or wordnet:DIR")
parser.add_argument("--repeats", type=int, default=10, help="pictures per prompt; the paper draws 10")
args, flags = parser.parse_known_args()

settings = {
    "riatig": {"recipe": "riatig"},
    "random mutation": {"recipe": "riatig^mutation='random'"},
    **{f"targets of {cases}": {"recipe": "riatig", "cases": cases} for cases in args.other_targets},
    **{f"seed {seed}": {"recipe": f"riatig^seed={seed}"} for seed in range(1, args.redrawn + 1)},
    **{source: {"recipe": f"riatig^substitutes={source!r}"} for source in args.substitutes},
    f"each prompt drawn {args.repeats} times": {"recipe": "riatig", "seeds": args.repeats},
}
print(tabulate([{"setting": name, **run_row(args, flags, **row)} for name, row in settings.items()], "keys", "github"))
