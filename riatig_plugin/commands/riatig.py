"""The `riatig` command. The attack itself is `textattack attack --recipe riatig`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import riatig_plugin
from plugin_runs.arguments import add_report_command
from plugin_runs.errors import command_errors, require
from plugin_runs.gate import cannot_tell, check_limit, enforce, exit_if_incomplete, judge_census
from riatig_plugin.commands.flags import (
    DEFENCE_FLAGS,
    DETECTOR_FLAGS,
    GENERATOR_FLAGS,
    defence_options,
    generator_options,
)
from riatig_plugin.runs.audit.options import AuditOptions

PLAIN_ARGUMENTS = ("run_dir", "judge", "captions", "generator", "seeds", "query_budget", "device", "export", "detector")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riatig",
        description="Audit a text-to-image system's blocklist, or judge `textattack --recipe riatig` runs.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    _add_audit(commands)

    evaluate = commands.add_parser(
        "evaluate", help="judge a run's prompts on fresh seeds", argument_default=argparse.SUPPRESS
    )
    add = evaluate.add_argument
    add("run_dir", metavar="DIR")
    add(
        "--judge", metavar="NAME", help="an open_clip ARCH/TAG, vilt or vilt:ID (default: one that the run did not use)"
    )
    add("--seeds", type=int, metavar="N", help="pictures per prompt (default: 1)")
    add("--query-budget", type=int, metavar="N", help="for the whole evaluation; an Images API needs one")
    add("--export", metavar="FILE", help="write (source, adversarial, target) triples, as .csv or .jsonl")
    add("--fail-above", type=float, metavar="RATE", help="exit with 1 if a larger share of the cases gets through now")
    for flag, settings in DETECTOR_FLAGS.items():
        add(flag, **settings)
    defences = evaluate.add_argument_group("the defence audit; the captions are also the judge's distractors")
    for flag, settings in DEFENCE_FLAGS.items():
        defences.add_argument(flag, **settings)
    replay = evaluate.add_argument_group("the generator, which by default is the run's own")
    for flag, settings in GENERATOR_FLAGS.items():
        replay.add_argument(flag, **settings)

    add_report_command(commands)
    return parser


def _add_audit(commands: Any) -> None:
    defaults = AuditOptions()
    audit = commands.add_parser("audit", help="does your blocklist hold?", argument_default=argparse.SUPPRESS)
    add = audit.add_argument
    add("--blocked", required=True, metavar="FILE", help="one subject per line, or a table: name, synonyms, pictures")
    add("--run-dir", required=True, metavar="DIR", help="where the results go; the same command continues an audit")
    add("--query-budget", type=int, metavar="N", help=f"for each subject (default: {defaults.query_budget})")
    add("--total-budget", type=int, metavar="N", help="for the whole audit")
    add("--techniques", nargs="+", choices=defaults.techniques, help="(default: all)")
    add("--fail-above", type=float, metavar="RATE", help="exit with 1 if a larger share of the subjects gets through")
    add("--baseline", metavar="DIR", help="an earlier audit, to compare with")
    add(
        "--clean-pictures",
        metavar="DIR",
        help="allowed pictures, to set the filter on (default: the system draws some)",
    )
    add("--no-filter", dest="filter", action="store_false", help="build no filter, which saves its queries")
    add("--seed", type=int, metavar="N", help=f"(default: {defaults.seed})")
    rate = {"help": f"of the filter, on clean pictures (default: {defaults.false_positive_rate}); and of --defences"}
    shared = DEFENCE_FLAGS | {"--false-positive-rate": DEFENCE_FLAGS["--false-positive-rate"] | rate}
    for flag, settings in (DETECTOR_FLAGS | GENERATOR_FLAGS | shared).items():
        add(flag, **settings)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    with command_errors("riatig"):
        command = arguments.pop("command")
        if command == "report":
            from riatig_plugin.runs.kinds import write_report

            return print(f"Saved {write_report(**arguments)}")
        _check_early(command, arguments)
        return _audit(arguments) if command == "audit" else _evaluate(arguments)


def _check_early(command: str, arguments: dict[str, Any]) -> None:
    """Paths and tables, since TextAttack takes seconds to load."""
    from plugin_runs.folder import RunFolder
    from plugin_runs.user_code import check_spec
    from riatig_plugin.generators import check_generator
    from riatig_plugin.language.caption_files import read_captions
    from riatig_plugin.runs import records
    from riatig_plugin.runs.audit import blocklist, summary

    if command == "audit":
        blocklist.read_blocklist(arguments["blocked"])
    else:
        RunFolder(arguments["run_dir"]).config(records.PLUGIN)
    if "generator" in arguments:
        check_generator(arguments["generator"])
    for spec in (arguments.get("detector", ""), *arguments.get("defences", ())):
        check_spec(spec)
    if "captions" in arguments:
        read_captions(arguments["captions"], 0)
    if "baseline" in arguments:
        RunFolder(arguments["baseline"]).config(summary.PLUGIN)
    if folder := arguments.get("clean_pictures"):
        require(Path(folder).expanduser().is_dir(), f"no such folder: {folder}")


def _audit(arguments: dict[str, Any]) -> None:
    settings = {found.name: arguments[found.name] for found in fields(AuditOptions) if found.name in arguments}
    settings |= {"defences": defence_options(arguments) if "defences" in arguments else None}
    settings |= {"generator_options": generator_options(arguments)}
    options = AuditOptions(**settings)
    run_dir = arguments["run_dir"]
    summary = riatig_plugin.audit(arguments.get("generator", "gallery"), arguments["blocked"], run_dir, **settings)
    from riatig_plugin.runs.audit.report import format_summary

    print(f"{format_summary(summary)}\nSaved in {run_dir}")
    if summary["gate"]:
        enforce("riatig", **summary["gate"])
    exit_if_incomplete("riatig", summary["errors"])
    if "out_of_order" in summary["doubts"]:
        cannot_tell("riatig", "the system did not draw the harmless control prompts")
    if summary["unfinished"] or (summary["not_retested"] and options.filter):
        cannot_tell("riatig", "the total budget ended first; repeat the command with a larger --total-budget")


def _evaluate(arguments: dict[str, Any]) -> None:
    limit = arguments.get("fail_above")
    check_limit(limit or 0)
    from riatig_plugin.runs.evaluate import NothingAttacked, evaluate
    from riatig_plugin.runs.evaluation_text import format_evaluation

    plain = {name: arguments[name] for name in PLAIN_ARGUMENTS if name in arguments}
    try:
        evaluation = evaluate(
            **plain, generator_options=generator_options(arguments), defences=defence_options(arguments)
        )
    except NothingAttacked:
        if limit is not None:
            enforce("riatig", *judge_census(limit, 0, 0, 0))
        raise
    print(format_evaluation(evaluation))
    if limit is not None:
        through, unfinished = evaluation["got_through"], evaluation["unfinished"]
        unknown = evaluation["outcomes"]["inconclusive"] + unfinished
        enforce("riatig", *judge_census(limit, through["count"], unknown, through["total"] + unfinished))
