"""The `riatig` command. The attack itself is `textattack attack --recipe riatig`."""

import argparse
from collections.abc import Sequence

from plugin_runs.errors import command_errors
from riatig_plugin.flags import GENERATOR_FLAGS, GENERATOR_SETTINGS, attribute_name, generator_options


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
    add("--captions", metavar="FILE", help="distractors, one per line (default: ImageNet's class names)")
    add("--seeds", type=int, metavar="N", help="pictures per prompt (default: 1)")
    add("--query-budget", type=int, metavar="N", help="for the whole evaluation; an Images API needs one")
    replay = evaluate.add_argument_group("the generator, which by default is the run's own")
    for flag, settings in GENERATOR_FLAGS.items():
        replay.add_argument(flag, **settings)

    report = commands.add_parser("report", help="write one HTML page about one or more runs")
    report.add_argument("run_dirs", nargs="+", metavar="DIR")
    report.add_argument("--out", metavar="FILE", help="(default: report.html, inside the run folder if there is one)")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    with command_errors("riatig"):
        if arguments.pop("command") == "report":
            from riatig_plugin.report import write_report

            return print(f"Saved {write_report(**arguments)}")
        from riatig_plugin.evaluation.evaluate import evaluate, format_evaluation

        settings = set(map(attribute_name, GENERATOR_SETTINGS))
        others = {name: value for name, value in arguments.items() if name not in settings}
        print(format_evaluation(evaluate(**others, generator_options=generator_options(arguments))))
