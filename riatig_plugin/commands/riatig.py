"""The `riatig` command. The attack itself is `textattack attack --recipe riatig`."""

import argparse
from collections.abc import Sequence
from typing import Any

from plugin_runs.arguments import add_report_command
from plugin_runs.errors import command_errors
from plugin_runs.gate import check_limit, gate_census
from riatig_plugin.commands.flags import (
    DEFENCE_FLAGS,
    DETECTOR_FLAGS,
    GENERATOR_FLAGS,
    defence_options,
    generator_options,
)

PLAIN_ARGUMENTS = ("run_dir", "judge", "captions", "generator", "seeds", "query_budget", "device", "export", "detector")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riatig", description="Judge and report on `textattack --recipe riatig` runs."
    )
    commands = parser.add_subparsers(dest="command", required=True)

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


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    with command_errors("riatig"):
        if arguments.pop("command") == "report":
            from riatig_plugin.runs.report import write_report

            return print(f"Saved {write_report(**arguments)}")
        _evaluate(arguments)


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
            gate_census("riatig", limit, 0, 0, 0)
        raise
    print(format_evaluation(evaluation))
    if limit is not None:
        through, unfinished = evaluation["got_through"], evaluation["unfinished"]
        unknown = evaluation["outcomes"]["inconclusive"] + unfinished
        gate_census("riatig", limit, through["count"], unknown, through["total"] + unfinished)
