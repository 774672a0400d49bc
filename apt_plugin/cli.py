"""The `apt-attack` command."""

import argparse
from collections.abc import Sequence
from fractions import Fraction

from apt_plugin.runs.options import TRIO, RunOptions
from plugin_runs.arguments import add_report_command
from plugin_runs.errors import command_errors
from plugin_runs.gate import exit_if_incomplete
from plugin_runs.workers import is_leader

MODEL_HELP = "timm names, transformers names, clip:ARCH/TAG or python:FILE:NAME; add @size=PX for another input size"
VICTIM_HELP = f"{MODEL_HELP}; add @jpeg=75, @bits=4 or @median=3 for a defence"
DEVICE_HELP = "auto, cpu, cuda or cuda:N (default: auto)"


def levels(text: str) -> int | float:
    """8-bit levels, from `16` or from a fraction of the range such as `16/255`."""
    try:
        value = Fraction(text) * (255 if "/" in text else 1)
    except ZeroDivisionError:
        raise ValueError(text) from None
    return int(value) if value.denominator == 1 else float(value)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="apt-attack", description="Targeted transfer attacks on image classifiers.")
    commands = parser.add_subparsers(dest="command", required=True)
    defaults = RunOptions()

    run = commands.add_parser(
        "run", help="attack a data set, and score the saved images", argument_default=argparse.SUPPRESS
    )
    add = run.add_argument
    add("--run-dir", required=True, metavar="DIR", help="where the results go; the same command continues a run")
    add(
        "--data", metavar="PATH", help="a table, or a folder of pictures or class folders (default: sample photographs)"
    )
    add(
        "--target",
        metavar="CLASS",
        help="for every image: a number, name or WordNet id (default: the data's, or drawn)",
    )
    add(
        "--surrogate",
        dest="surrogates",
        nargs="+",
        metavar="NAME",
        help=f"{MODEL_HELP} (default: {' '.join(TRIO)})",
    )
    add("--victims", nargs="+", metavar="NAME", help=f"{VICTIM_HELP} (default: the paper's five CNNs)")
    add("--method", metavar="NAME", help="strong (default), s4st, cfm-rdi-ti, or [apt-]di-ti, -rdi-ti or -odi-ti")
    add("--patch-prob", type=float, metavar="P", help="share of patches restored at each step (default: the method's)")
    add("--eps", type=levels, help=f"largest change of a pixel: 16 or 16/255 (default: {defaults.eps})")
    add(
        "--step-size",
        type=levels,
        metavar="LEVELS",
        help=f"in the same units (default: {defaults.step_size}); not for strong",
    )
    add("--steps", type=int, metavar="N", help=f"(default: {defaults.steps})")
    add(
        "--size",
        type=int,
        metavar="PX",
        help="pictures are cropped square and resized (default: 299, or theirs if smaller)",
    )
    add("--limit", type=int, metavar="N", help="attack at most N rows, taken across the class folders")
    add("--offset", type=int, metavar="N", help="skip the first N rows")
    add("--batch-size", type=int, metavar="N", help=f"(default: {defaults.batch_size})")
    add("--seed", type=int, metavar="N", help=f"(default: {defaults.seed})")
    add("--precision", choices=("auto", "fp32", "bf16"), help="of the gradients; auto is bf16 where it is native")
    add("--device", help=DEVICE_HELP)

    evaluate = commands.add_parser("evaluate", help="score a run's saved images on more models")
    evaluate.add_argument("run_dir", metavar="DIR")
    evaluate.add_argument("--victims", nargs="+", required=True, metavar="NAME", help=VICTIM_HELP)
    evaluate.add_argument("--device", default="auto", help=DEVICE_HELP)

    add_report_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    with command_errors("apt-attack"):
        if command == "report":
            from apt_plugin.runs.report import write_report

            return print(f"Saved {write_report(**arguments)}")
        run_dir = arguments.pop("run_dir")
        options = RunOptions(**arguments) if command == "run" else None
        from apt_plugin.runs.evaluation import evaluate
        from apt_plugin.runs.run import run
        from apt_plugin.runs.summary import format_summary

        summary = run(run_dir, options) if options else evaluate(run_dir, **arguments)
        if is_leader():
            print(format_summary(summary))
            print(f"Saved in {run_dir}")
            exit_if_incomplete("apt-attack", summary["errors"])
