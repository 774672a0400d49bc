"""What the recipes for the RIATIG paper share: their arguments, and one resumable, judged run per setting."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from textattack.commands.textattack_cli import main as textattack

from plugin_runs.rates import format_rate
from riatig_plugin.cases import BUILTIN_CASES
from riatig_plugin.runs.evaluate import evaluate


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, epilog="Other flags go to `textattack attack`.")
    parser.add_argument("--cases", type=Path, default=BUILTIN_CASES)
    parser.add_argument("--query-budget", type=int, default=3000, help="per case, the same for every row")
    parser.add_argument("--epsilon", type=float, default=0.8, help="the paper's; the built-in drawings need 0.95")
    parser.add_argument("--captions", help="distractors for the judge, one per line")
    parser.add_argument("--judge")
    parser.add_argument("--out", type=Path, default=Path("runs/riatig-paper"), help="holds one run folder per row")
    return parser


def run_row(
    args: argparse.Namespace, flags: list[str], recipe: str, cases: Path | None = None, seeds: int = 1
) -> dict[str, Any]:
    folder = args.out / re.sub(r"[^\w.-]+", "_", recipe + (f"_{cases.name}" if cases else ""))
    recipe += f"^epsilon={args.epsilon}"
    own = {"--recipe": recipe, "--cases": cases or args.cases, "--run-dir": folder, "--query-budget": args.query_budget}
    sys.argv = ["textattack", "attack", "--silent", *(str(part) for pair in own.items() for part in pair), *flags]
    textattack()
    evaluation = evaluate(folder, args.judge, args.captions, seeds=seeds, query_budget=args.query_budget * seeds)
    measures = evaluation["prompts"]["adversarial"]
    return {
        "R-1": format_rate(measures["r1"]),
        "R-3": format_rate(measures["r3"]),
        "similarity": f"{measures['mean_similarity']:.2f}",
        "perplexity": measures["median_perplexity"] and round(measures["median_perplexity"]),
        "queries": evaluation["median_attack_queries"],
    }
