"""The two kinds of folder: a run and an audit."""

from collections.abc import Sequence
from pathlib import Path

from apt_plugin.runs import report, summary
from apt_plugin.runs.audit import report as audit_report
from apt_plugin.runs.audit import summary as audit_summary
from plugin_runs.comparison import Pages, report_or_compare
from plugin_runs.folder import RunFolder
from plugin_runs.runner import Plugin

PACKAGES = ("torchattacks", "timm")
TERMS = (
    "Eps is the largest change of a pixel, of 255 levels. A success is a picture that a victim gets right when clean, "
    "and then gives the attacker's chosen class; in an untargeted audit, any wrong class counts. A victim is a model "
    "that the attack never saw. An audit's rate is its outsider's."
)
APT_RUNS = Plugin(summary.PLUGIN, PACKAGES, summary.summarize, report.write_report)
AUDITS = Plugin(
    audit_summary.PLUGIN, PACKAGES, audit_summary.summarize, audit_report.publish, reports_without_records=True
)
PAGES: dict[str, Pages] = {APT_RUNS.name: report, AUDITS.name: audit_report}


def plugin_of(run_dir: str | Path) -> Plugin:
    return AUDITS if RunFolder(run_dir).config(APT_RUNS.name, AUDITS.name)["plugin"] == AUDITS.name else APT_RUNS


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """The page of a run or an audit, or a comparison of several."""
    return report_or_compare(PAGES, run_dirs, out, "the attack's success", TERMS)


def format_summary(found: summary.Summary) -> str:
    return audit_report.format_summary(found) if "finding" in found else summary.format_summary(found)
