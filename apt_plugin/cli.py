"""The `apt-attack` command."""

import argparse
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import apt_plugin
from apt_plugin.runs.audit.options import ATTACKERS, FILTERS, AuditOptions
from apt_plugin.runs.options import TRIO, RunOptions
from plugin_runs.arguments import add_report_command
from plugin_runs.errors import command_errors, require
from plugin_runs.gate import cannot_tell, enforce, exit_if_incomplete
from plugin_runs.workers import is_leader

MODEL_HELP = (
    "a timm or transformers name, timm:ARCH:CHECKPOINT, onnx:FILE, export:FILE.pt2, python:FILE:NAME or clip:ARCH/TAG; "
    "add @size=PX for another input size"
)
CLASSES_HELP = "the names of the model's classes, in its order, one per line (default: the class folders, sorted)"
VICTIM_HELP = f"{MODEL_HELP}; add @jpeg=75, @bits=4 or @median=3 for a defence"
METHOD_HELP = "strong, s4st, cfm-rdi-ti, or [apt-]di-ti, -rdi-ti or -odi-ti"
METHOD_NAME = re.compile(r"strong|s4st|cfm-rdi-ti|(apt-)?[ro]?di-ti")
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
    _add_audit(commands)
    _add_run(commands)
    evaluate = commands.add_parser("evaluate", help="score the saved images of a run or an audit on more models")
    evaluate.add_argument("run_dir", metavar="DIR")
    evaluate.add_argument("--victims", nargs="+", required=True, metavar="NAME", help=VICTIM_HELP)
    _add_model_flags(evaluate)
    add_report_command(commands)
    return parser


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    for name, default in (("mean", 0), ("std", 1)):
        text = f"the normalization that a model's file expects, on [0, 1] (default: timm's own, or else {default})"
        command.add_argument(f"--{name}", nargs="+", type=float, metavar="X", help=text, default=argparse.SUPPRESS)
    command.add_argument("--device", default="auto", help=DEVICE_HELP)


def _add_audit(commands: Any) -> None:
    defaults = AuditOptions()
    audit = commands.add_parser(
        "audit", help="how easily can an outsider fool your classifier?", argument_default=argparse.SUPPRESS
    )
    add = audit.add_argument
    add("--model", required=True, metavar="SPEC", help=MODEL_HELP)
    add("--data", required=True, metavar="PATH", help="a folder for each class, or a table")
    add("--run-dir", required=True, metavar="DIR", help="where the results go; a longer audit continues a shorter one")
    add("--eps", nargs="+", type=levels, help="largest changes of a pixel, of 255 levels (default: 4 8 16)")
    add("--steps", type=int, metavar="N", help=f"of the outsider (default: {defaults.steps})")
    add("--limit", type=int, metavar="N", help=f"pictures to attack, across the classes (default: {defaults.limit})")
    add("--untargeted", action="store_true", help="any wrong class counts")
    add("--target", metavar="CLASS", help="for every picture (default: the table's, or drawn)")
    add("--classes", metavar="FILE", help=CLASSES_HELP)
    add("--attackers", nargs="+", choices=ATTACKERS, help="(default: all)")
    add("--expect", nargs="+", choices=FILTERS, help="also measure an outsider who knows of this input filter")
    add("--fail-above", type=float, metavar="RATE", help="exit with 1 if the outsider's success is above this share")
    add("--baseline", metavar="DIR", help="an earlier audit of the same data, to compare with")
    add("--size", type=int, metavar="PX", help="at which the model receives pictures (default: its own, or up to 224)")
    add("--backbones", nargs="+", metavar="NAME", help=f"the outsider's public models (default: {' '.join(TRIO)})")
    add("--batch-size", type=int, metavar="N", help=f"(default: {defaults.batch_size})")
    add("--seed", type=int, metavar="N", help=f"(default: {defaults.seed})")
    _add_model_flags(audit)


def _add_run(commands: Any) -> None:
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
    add("--method", metavar="NAME", help=f"{METHOD_HELP} (default: {defaults.method})")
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
    add("--classes", metavar="FILE", help=CLASSES_HELP)
    _add_model_flags(run)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    with command_errors("apt-attack"):
        if command == "report":
            return print(f"Saved {apt_plugin.write_report(**arguments)}")
        run_dir = arguments.pop("run_dir")
        _check_early(command, run_dir, arguments)
        summary = getattr(apt_plugin, command)(run_dir=run_dir, **arguments)
        if is_leader():
            from apt_plugin.runs.kinds import format_summary

            print(format_summary(summary))
            print(f"Saved in {run_dir}")
            if command == "audit":
                _exit_by_verdict(summary)
            exit_if_incomplete("apt-attack", summary["errors"])


def _check_early(command: str, run_dir: str, arguments: dict[str, Any]) -> None:
    """All that needs no model, since PyTorch takes seconds to load."""
    from apt_plugin.data.classes import read_class_names
    from apt_plugin.data.examples import check_data
    from apt_plugin.models.names import check_name
    from apt_plugin.runs import summary
    from apt_plugin.runs.audit import summary as audit_summary
    from plugin_runs.folder import RunFolder

    given = dict(arguments)
    names = [given.pop("model")] if command == "audit" else []
    if data := given.pop("data", None):
        check_data(data)
    if command == "evaluate":
        RunFolder(run_dir).config(summary.PLUGIN, audit_summary.PLUGIN)
    else:
        (AuditOptions if command == "audit" else RunOptions)(**given)
    for name in (*names, *(name for role in ("surrogates", "victims", "backbones") for name in given.get(role, ()))):
        check_name(name)
    method = given.get("method", RunOptions.method)
    require(METHOD_NAME.fullmatch(method), f"unknown method {method!r}; choose from {METHOD_HELP}")
    if "classes" in given:
        read_class_names(given["classes"])
    if "baseline" in given:
        RunFolder(given["baseline"]).config(audit_summary.PLUGIN)


def _exit_by_verdict(summary: dict[str, Any]) -> None:
    if gate := summary["gate"]:
        enforce("apt-attack", **gate)
    elif not summary["errors"] and not any(row["total"] for row in summary["rates"]):
        cannot_tell("apt-attack", "no picture was tested")
