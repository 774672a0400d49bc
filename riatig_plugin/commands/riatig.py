"""The `riatig` command. The attack itself is `textattack attack --recipe riatig`."""

import argparse
from collections.abc import Sequence

from plugin_runs.arguments import add_report_command
from plugin_runs.errors import command_errors, exit_if_incomplete, require
from riatig_plugin.commands.flags import DEFENCE_FLAGS, GENERATOR_FLAGS, defence_options, generator_options

PLAIN_ARGUMENTS = ("run_dir", "judge", "captions", "generator", "seeds", "query_budget", "device", "export")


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
    add("--fail-above", type=float, metavar="RATE", help="exit with 1 if a larger share of the cases gets through")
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
        limit = arguments.get("fail_above", 1)
        require(0 <= limit <= 1, f"--fail-above is a share from 0 to 1, not {limit}")
        from riatig_plugin.runs.evaluate import evaluate, format_evaluation

        plain = {name: arguments[name] for name in PLAIN_ARGUMENTS if name in arguments}
        evaluation = evaluate(
            **plain, generator_options=generator_options(arguments), defences=defence_options(arguments)
        )
        print(format_evaluation(evaluation))
        if evaluation["got_through"]["rate"] > limit:
            raise SystemExit(f"riatig: more than {limit:.1%} of the cases got through")
        if "fail_above" in arguments:  # a gate must not pass on part of a run
            exit_if_incomplete("riatig", evaluation["unfinished"])
