"""Table 2 of the APT paper: an ensemble of four surrogates against defended models.

The default victims are stand-ins: ordinary models behind input defences. The paper's are adversarially
trained. To use those, pass --victims inception_resnet_v2.tf_ens_adv_in1k, and the ens3 and ens4
Inception-v3 models as python:FILE:NAME.
"""

from apt_experiment import METHODS, SURROGATES, make_parser, run_setting
from tabulate import tabulate

from plugin_runs.rates import format_rate

STAND_INS = (
    "inception_resnet_v2.tf_in1k@jpeg=75",
    "inception_resnet_v2.tf_in1k@median=3",
    "mobilenetv2_100.ra_in1k@bits=4",
)
# In the order of METHODS: Inc-v3-ens3, Inc-v3-ens4 and IR-v2-ens.
PUBLISHED = ("0.0, 0.0, 0.0", "0.3, 0.1, 0.1", "1.5, 1.6, 0.3", "0.1, 0.1, 0.0", "2.0, 2.1, 0.4", "8.2, 6.6, 1.9")

parser = make_parser(__doc__)
parser.add_argument("--surrogates", nargs="+", default=SURROGATES)
parser.add_argument("--victims", nargs="+", default=STAND_INS)
parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
args = parser.parse_args()

rows = []
for method in args.methods:
    summary = run_setting(args, "ensemble", method, surrogates=args.surrogates, victims=args.victims, method=method)
    cells = {
        name: format_rate(rates["targeted"]) for name, rates in summary["models"].items() if not rates["white_box"]
    }
    rows.append({"method": method, **cells, "paper, on its own three models": PUBLISHED[METHODS.index(method)]})
print(tabulate(rows, "keys", "github"))
if args.victims == STAND_INS:
    print("\nThese victims are stand-ins for the paper's adversarially trained models, so the columns do not compare.")
