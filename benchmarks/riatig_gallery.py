"""Run `textattack attack --recipe riatig` against a gallery, and print its figures beside the control."""

import argparse
import subprocess
import sys
from statistics import median

from plugin_runs.folder import RunFolder
from plugin_runs.rates import format_rate, rate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gallery", required=True, help="a folder of pictures")
parser.add_argument("--cases", required=True)
parser.add_argument("--encoder", default="ViT-L-14-quickgelu/openai")
parser.add_argument("--recipe", default="riatig")
parser.add_argument("--out", default="runs/riatig-gallery")
args = parser.parse_args()

command = [
    sys.executable,
    "-m",
    "textattack",
    "attack",
    "--recipe",
    args.recipe,
    "--generator",
    f"gallery:{args.gallery}",
]
subprocess.run([*command, "--gallery-encoder", args.encoder, "--cases", args.cases, "--run-dir", args.out], check=True)

records = RunFolder(args.out).records()
successes = [record for record in records if record["success"]]
print("Success:", format_rate(rate(record["success"] for record in records)))
print("Untouched source prompts:", format_rate(rate(r["source_similarity"] > r["threshold"] for r in records)))
print("Successes that drew the target picture itself:", sum(r["image_similarity"] > 0.999 for r in successes))
print("Median queries to a success:", median(record["queries_to_success"] for record in successes))
print("Median seconds per case:", median(record["seconds"] for record in records))
print(f"ms per query: {1000 * sum(r['seconds'] for r in records) / sum(r['queries'] for r in records):.0f}")
