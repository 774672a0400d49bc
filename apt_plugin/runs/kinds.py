"""The two kinds of folder: a run and an audit."""

from collections.abc import Sequence
from pathlib import Path

from apt_plugin.runs import report, summary
from apt_plugin.runs.audit import report as audit_report
from apt_plugin.runs.audit import summary as audit_summary
from plugin_runs.comparison import write_comparison
from plugin_runs.folder import RunFolder
from plugin_runs.page import report_path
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


def plugin_of(run_dir: str | Path) -> Plugin:
    return AUDITS if RunFolder(run_dir).config(APT_RUNS.name, AUDITS.name)["plugin"] == AUDITS.name else APT_RUNS


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """The page of a run or an audit, or a comparison of several."""
    folders = list(map(Path, run_dirs))
    pages = [audit_report if plugin_of(folder) is AUDITS else report for folder in folders]
    if len(folders) == 1:
        return pages[0].write_report(folders, out)  # type: ignore[no-any-return]
    entries = [page.entry(RunFolder(folder)) for page, folder in zip(pages, folders, strict=True)]
    return write_comparison(report_path(folders, out), folders, entries, "the attack's success", TERMS)


def format_summary(found: summary.Summary) -> str:
    return audit_report.format_summary(found) if "finding" in found else summary.format_summary(found)
