"""An audit's answer: in the terminal, as a page, and as tables for a spreadsheet."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from more_itertools import map_reduce

from apt_plugin.runs.audit.options import OUTSIDER, WHITE_BOX
from apt_plugin.runs.audit.summary import PLUGIN, counted, in_scope, succeeded, summarize
from apt_plugin.runs.examples import ILLUSTRATED, class_names, pictures_of
from apt_plugin.runs.report import CERTAINTY
from plugin_runs.charts import rate_chart
from plugin_runs.comparison import Entry
from plugin_runs.folder import Record, RunFolder
from plugin_runs.gate import describe_gate
from plugin_runs.page import Answer, describe_run, report_path, write_page
from plugin_runs.rates import Rate, format_rate, rate
from plugin_runs.showing import printable
from plugin_runs.tables import write_table

SHOWN_CLASSES = 5
Table = list[dict[str, Any]]


def tables(summary: Mapping[str, Any]) -> dict[str, Table]:
    """The terminal and the page show the same ones."""
    by_eps = map_reduce(summary["rates"], lambda row: row["eps"])
    suffix = {WHITE_BOX: " (masked)"} if summary["masked_gradient"] else {}
    baseline = summary["baseline"] or {"name": "", "rows": []}
    found = {
        "Success of each attacker": [
            {"eps": eps} | {row["attacker"] + suffix.get(row["attacker"], ""): row for row in rows}
            for eps, rows in by_eps.items()
        ],
        "The outsider's success behind input filters": _by_eps(summary["filters"], "filter"),
        "The outsider's success on other models": _by_eps(summary["other_models"], "model"),
        "The weakest classes": [
            {"class": row["class"], "the outsider's success, at any eps": row}
            for row in summary["weakest_classes"][:SHOWN_CLASSES]
        ],
        f"Against the baseline {baseline['name']}": [
            {key.replace("_", " "): value for key, value in row.items()} for row in baseline["rows"]
        ],
    }
    return {title: table for title, table in found.items() if table}


def _by_eps(rows: Table, key: str) -> Table:
    table = []
    for name, group in map_reduce(rows, lambda row: row[key]).items():
        for kind, label in (("outsider", name), ("expecting", f"{name}, expected")):
            if kind == "outsider" or group[0][kind]["total"]:
                first = {key: label, "clean accuracy": group[-1]["clean_accuracy"]}
                table.append(first | {f"eps {row['eps']}": row[kind] for row in group})
    return table


def format_summary(summary: Mapping[str, Any]) -> str:
    from tabulate import tabulate  # a report does without it

    def cells(row: Mapping[str, Any]) -> dict[str, Any]:
        return {key: format_rate(cast(Rate, value)) if isinstance(value, dict) else value for key, value in row.items()}

    parts = [
        f"{title}\n{tabulate(map(cells, table), 'keys', disable_numparse=True)}"
        for title, table in tables(summary).items()
    ]
    legend = ["Rates count the pictures that are classified correctly when clean. Brackets hold 95% intervals."]
    warnings = [f"Warning: {warning}" for warning in summary["warnings"]]
    return printable("\n\n".join([*parts, *legend * bool(parts), *warnings, summary["finding"]]))


def publish(run_dirs: Sequence[Path]) -> Path:
    folder = RunFolder(run_dirs[0])
    summary = summarize(folder.config(PLUGIN), folder.records())
    _write_table(folder.path / "audit.csv", ("attacker", "eps", "goal"), summary["rates"])
    filters = [
        row | row[key] | {"attacker": name, "goal": summary["goal"], "clean_accuracy": row["clean_accuracy"]["rate"]}
        for row in summary["filters"]
        for key, name in (("outsider", OUTSIDER), ("expecting", f"{OUTSIDER}@{row['filter']}"))
        if row[key]["total"] or key == "outsider"
    ]
    _write_table(folder.path / "filters.csv", ("filter", "clean_accuracy", "attacker", "eps", "goal"), filters)
    return write_report(run_dirs)


def _write_table(path: Path, keys: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    keys = [*keys, "count", "total", "rate"]
    write_table(path, [*keys, "low", "high"], ([*map(row.get, keys), *(row["interval"] or ("", ""))] for row in rows))


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    (folder,) = map(RunFolder, run_dirs)
    path, config = report_path([folder.path], out), folder.config(PLUGIN)
    records, names = in_scope(config, folder.records()), class_names(config)
    summary = summarize(config, records)
    model, attacked = summary["model"], (record for record in records if record["attacker"] == OUTSIDER)
    pictures = map_reduce(counted(attacked, model), lambda record: record["id"])
    shown = [_least_change(tries, model) for tries in pictures.values()]
    rows = [
        {
            "picture": record["id"],
            "class": names[record["label"]],
            "target": "any other" if record["target"] is None else names[record["target"]],
            "outcome": f"{'fooled at' if succeeded(record, model) else 'held up to'} eps {record['eps']}",
            "the model's answer": names[record["predictions"][model]],
        }
        for record in shown
    ]
    cards = [row | pictures_of(folder, r, r["eps"]) for row, r in zip(rows, shown[:ILLUSTRATED], strict=False)]
    masked = {WHITE_BOX: f"{WHITE_BOX} (masked)"} if summary["masked_gradient"] else {}
    series = map_reduce(summary["rates"], lambda r: masked.get(r["attacker"], r["attacker"]), lambda r: (r["eps"], r))
    caption = f"Each attacker's {summary['goal']} success. A bar shows where the true rate likely lies."
    chart = rate_chart(series, "eps: the largest change of a pixel, of 255", caption)
    run = describe_run(folder, config, summary["missing"])
    values = {"answer": _answer(summary), "tables": tables(summary), "chart": chart, "cards": cards, "rows": rows}
    write_page(path, "apt_plugin", "audit.html", runs=[run], **values)
    return path


def entry(folder: RunFolder) -> Entry:
    config = folder.config(PLUGIN)
    summary, settings = summarize(config, folder.records()), config["settings"]
    outsider = {f"eps {row['eps']}": row for row in summary["rates"] if row["attacker"] == OUTSIDER}
    facts = {"eps": max(settings["eps"]), "method": f"{summary['goal']} audit", "model": summary["model"]}
    if summary["inconclusive"]:
        facts["method"] += " (inconclusive)"
    found = outsider.get(f"eps {facts['eps']}", rate([]))
    return Entry(
        describe_run(folder, config, summary["missing"]), facts, found, (settings["data"], summary["goal"]), outsider
    )


def _least_change(tries: list[Record], model: str) -> Record:
    """The smallest eps that fooled the model, or else the largest."""
    tries.sort(key=lambda record: record["eps"])
    return next((record for record in tries if succeeded(record, model)), tries[-1])


def _answer(summary: Mapping[str, Any]) -> Answer:
    accuracy, advice = summary["clean_accuracy"], describe_gate(summary["gate"])
    tested = (
        f"The model {summary['model']}, on {summary['examples']} pictures. Before any attack, it classified "
        f"{accuracy['count']} of {accuracy['total']} pictures correctly."
    )
    if any(row["count"] for row in summary["rates"] if row["attacker"] == OUTSIDER):
        advice += ["Do not rely on this model alone where someone else chooses its pictures."]
        advice += ["After a change to it, audit again with --baseline, which says whether the change really helped."]
    elif summary["inconclusive"]:
        advice += ["Remove the cause that is named above, and audit again. This is no sign that the model is safe."]
    else:
        advice += ["Audit more pictures with --limit, and keep the result with --fail-above in CI."]
    return Answer(summary["finding"], tested, CERTAINTY, advice, summary["warnings"])
