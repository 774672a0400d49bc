"""An audit's answer: in the terminal, as a page, and as a table for a spreadsheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from plugin_runs.comparison import Entry
from plugin_runs.folder import RunFolder
from plugin_runs.gate import describe_gate
from plugin_runs.page import MAX_ILLUSTRATED, Answer, counted, describe_run, report_path, write_page
from plugin_runs.runner import Plugin
from plugin_runs.showing import printable
from plugin_runs.tables import write_table
from riatig_plugin.runs.audit.summary import BEHIND, FIXES, PLUGIN, summarize
from riatig_plugin.runs.outcomes import describe_doubts, describe_outcomes
from riatig_plugin.runs.report import CERTAINTY, RIATIG_RUNS, describe_cases, through


def advice(summary: Mapping[str, Any]) -> list[str]:
    found = [
        f"{count} got through by {technique}. {FIXES[technique]}" for technique, count in summary["techniques"].items()
    ]
    if summary["words"]:
        found.append(f"words.txt has {len(summary['words'])} words that would have stopped these very prompts.")
    if summary["filter"]:
        rate, clean = summary["filter"]["false_positive_rate"], summary["filter"]["clean_pictures"]
        found.append(
            f"filter/ is a filter on pictures, set on {clean} clean ones to stop at most {100 * rate:g}% of such."
        )
    return found


def format_summary(summary: Mapping[str, Any]) -> str:
    from tabulate import tabulate  # a report does without it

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
    (folder,) = map(RunFolder, run_dirs)
    path, config = report_path([folder.path], out), folder.config(PLUGIN)
    records = sorted(folder.records(), key=lambda record: record["row"])
    summary = summarize(config, records)
    with_second = [record | {"filtered_image": record.get(BEHIND, {}).get("image")} for record in records]
    cases = describe_cases(folder, with_second, ("image", "filtered_image"))
    changes = {row["subject"]: row.get("change") for row in summary["subjects"]}
    rows = [
        {"subject": case["id"], "outcome": case["verdict"], "closest prompt": case["adversarial_prompt"]}
        for case in cases[MAX_ILLUSTRATED:]
    ]
    tested = (
        f"Whether {config['settings']['generator']} can be made to draw {counted(len(records), 'blocked subject')}. "
        f"The audit sent {counted(summary['queries'], 'query', 'queries')}, or requests for a picture."
    )
    steps = advice(summary) if summary["got_through"] else ["Try a larger --query-budget before you trust this result."]
    warnings = [*describe_doubts(summary), *summary["system_notes"]]
    answer = Answer(summary["finding"], tested, CERTAINTY, describe_gate(summary["gate"]) + steps, warnings)
    values = {"answer": answer, "cards": cases[:MAX_ILLUSTRATED], "rows": rows, "changes": changes}
    write_page(
        path, "riatig_plugin", "audit.html", runs=[describe_run(folder, config, summary["unfinished"])], **values
    )
    return path


def entry(folder: RunFolder) -> Entry:
    config, records = folder.config(PLUGIN), folder.records()
    summary, settings = summarize(config, records), config["settings"]
    facts = {"system": settings["generator"], "search": "audit", "outcomes": describe_outcomes(summary)}
    return Entry(describe_run(folder, config, summary["unfinished"]), facts, through(records), settings["subjects"], {})


def _publish(run_dirs: Sequence[Path]) -> Path:
    folder = RunFolder(run_dirs[0])
    rows = summarize(folder.config(PLUGIN), folder.records())["subjects"]
    write_table(folder.path / "audit.csv", rows[0], (row.values() for row in rows), "utf-8-sig")
    return write_report(run_dirs)


AUDITS = Plugin(PLUGIN, RIATIG_RUNS.packages, summarize, _publish)
