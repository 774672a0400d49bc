"""An audit's answer: in the terminal, as a page, and as a table for a spreadsheet."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from plugin_runs.files import write_atomically
from plugin_runs.folder import RunFolder
from plugin_runs.page import MAX_ILLUSTRATED, report_path, thumbnail, write_page
from plugin_runs.runner import Plugin
from plugin_runs.showing import printable
from plugin_runs.tables import as_cell
from riatig_plugin.runs import report
from riatig_plugin.runs.audit.summary import BEHIND, FIXES, PLUGIN, got_through, summarize
from riatig_plugin.runs.outcomes import DOUBTS, describe_doubts
from riatig_plugin.runs.records import PLUGIN as RUNS


def advice(summary: Mapping[str, Any]) -> list[str]:
    found = [f"{count} by {technique}: {FIXES[technique]}" for technique, count in summary["techniques"].items()]
    if summary["words"]:
        found.append(f"words.txt has {len(summary['words'])} words that would have stopped these very prompts.")
    if summary["filter"]:
        rate, clean = summary["filter"]["false_positive_rate"], summary["filter"]["clean_pictures"]
        found.append(
            f"filter/ is a filter on pictures, set on {clean} clean ones to stop at most {100 * rate:g}% of such."
        )
    return found


def format_summary(summary: Mapping[str, Any]) -> str:
    rows = [
        {key.replace("_", " "): value for key, value in row.items() if key != "tries"}
        | {"hits": row["tries"] and f"{row['hits']} of {row['tries']}"}
        for row in summary["subjects"]
    ]
    notes = [
        *advice(summary),
        *describe_doubts(summary),
        *summary["system_notes"],
        f"{summary['queries']} queries in all.",
    ]
    return printable("\n\n".join([summary["finding"], tabulate(rows, "keys", disable_numparse=True), "\n".join(notes)]))


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """One page about one audit, or about one or more runs."""
    configs = [RunFolder(run_dir).config(RUNS, PLUGIN) for run_dir in run_dirs]
    if len(configs) > 1 or configs[0]["plugin"] == RUNS:
        return report.write_report(run_dirs, out)
    folder, config = RunFolder(run_dirs[0]), configs[0]
    records = sorted(folder.records(), key=lambda record: record["row"])
    summary = summarize(config, records)
    pairs = sorted(zip(summary["subjects"], records, strict=True), key=lambda pair: not got_through(pair[1]))
    rows = [
        row | {"record": record, "pictures": _pictures(folder, record) if number < MAX_ILLUSTRATED else {}}
        for number, (row, record) in enumerate(pairs)
    ]
    run = {
        "name": folder.path.resolve().name,
        "config": config,
        "missing": summary["unfinished"],
        "errors": folder.errors(),
    }
    notes = [*describe_doubts(summary), *summary["system_notes"]]
    path = report_path([folder.path], out)
    values = {"summary": summary, "rows": rows, "advice": advice(summary), "notes": notes, "doubts": DOUBTS}
    write_page(path, "riatig_plugin", "audit.html", runs=[run], **values)
    return path


def _pictures(folder: RunFolder, record: Mapping[str, Any]) -> dict[str, str]:
    names = {"first": record["image"], "behind": record.get(BEHIND, {}).get("image")}
    return {role: thumbnail(folder.image(name)) for role, name in names.items() if name}


def _publish(run_dirs: Sequence[Path]) -> Path:
    folder, text = RunFolder(run_dirs[0]), io.StringIO()
    rows = summarize(folder.config(PLUGIN), folder.records())["subjects"]
    csv.writer(text).writerows([rows[0], *(map(as_cell, row.values()) for row in rows)])
    write_atomically(folder.path / "audit.csv", text.getvalue().encode("utf-8-sig"))
    return write_report(run_dirs)


AUDITS = Plugin(PLUGIN, report.RIATIG_RUNS.packages, summarize, _publish)
