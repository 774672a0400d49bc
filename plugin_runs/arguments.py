"""Arguments that both commands have. This module imports nothing heavy."""

from typing import Any


def add_report_command(commands: Any) -> None:
    report = commands.add_parser("report", help="write one HTML page about one or more runs")
    report.add_argument("run_dirs", nargs="+", metavar="DIR")
    report.add_argument("--out", metavar="FILE", help="(default: report.html, inside the run folder if there is one)")
