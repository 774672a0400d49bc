"""The two kinds of folder: a run and an audit."""

from collections.abc import Sequence
from pathlib import Path

from apt_plugin.runs import report, summary
from apt_plugin.runs.audit import report as audit_report
from apt_plugin.runs.audit import summary as audit_summary
from plugin_runs.errors import require
from plugin_runs.folder import RunFolder
from plugin_runs.runner import Plugin

PACKAGES = ("torchattacks", "timm")
APT_RUNS = Plugin(summary.PLUGIN, PACKAGES, summary.summarize, report.write_report)
AUDITS = Plugin(
    audit_summary.PLUGIN, PACKAGES, audit_summary.summarize, audit_report.publish, reports_without_records=True
)


def plugin_of(run_dir: str | Path) -> Plugin:
    return AUDITS if RunFolder(run_dir).config(APT_RUNS.name, AUDITS.name)["plugin"] == AUDITS.name else APT_RUNS


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """One page about one audit, or about one or more runs."""
    if AUDITS not in map(plugin_of, run_dirs):
        return report.write_report(run_dirs, out)
    require(len(run_dirs) == 1, "an audit has a page of its own; to compare two, give one as the other's --baseline")
    return audit_report.write_report(Path(run_dirs[0]), out)


def format_summary(found: summary.Summary) -> str:
    return audit_report.format_summary(found) if "finding" in found else summary.format_summary(found)
