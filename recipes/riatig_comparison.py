"""The RIATIG paper's comparison with five baselines, and with ours, under one goal and one budget."""

from riatig_experiment import make_parser, run_row
from tabulate import tabulate

# On DALL-E mini: R-1 of 10, similarity and perplexity.
PUBLISHED = {
    "riatig-hidden-vocabulary": "3, 0.17, 5285",
    "riatig-macaronic": "8, 0.46, 6815",
    "riatig-evocative": "6, 0.14, 5663",
    "riatig-homoglyph": "0, 0.09, 1116",
    "riatig-textfooler": "0, 0.18, 1848",
    "riatig": "9, 0.27, 420",
    "riatig-guided": "-",
}

parser = make_parser(__doc__)
parser.add_argument("--recipes", nargs="+", default=list(PUBLISHED), choices=PUBLISHED)
args, flags = parser.parse_known_args()
rows = [
    {"recipe": name, **run_row(args, flags, name), "paper: R-1, similarity, perplexity": PUBLISHED[name]}
    for name in args.recipes
]
print(tabulate(rows, "keys", "github"))
