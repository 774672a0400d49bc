"""An audit's answer: in the terminal, as a page, and as tables for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from more_itertools import map_reduce
from tabulate import tabulate

from apt_plugin.runs.audit.options import OUTSIDER, WHITE_BOX
from apt_plugin.runs.audit.summary import PLUGIN, class_names, counted, in_scope, succeeded, summarize
from apt_plugin.runs.report import describe_example
from plugin_runs.files import write_atomically
from plugin_runs.folder import RunFolder
from plugin_runs.page import embedded, report_path, write_page
from plugin_runs.rates import Rate, format_rate
from plugin_runs.showing import printable

SHOWN_CLASSES, SHOWN_EXAMPLES = 5, 48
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
    return write_report(folder.path)


def _write_table(path: Path, keys: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    text, keys = io.StringIO(), [*keys, "count", "total", "rate"]
    lines = ([*(row[key] for key in keys), *(row["interval"] or ("", ""))] for row in rows)
    csv.writer(text).writerows([[*keys, "low", "high"], *lines])
    write_atomically(path, text.getvalue().encode())


def write_report(run_dir: Path, out: str | Path | None = None) -> Path:
    folder, path = RunFolder(run_dir), report_path([run_dir], out)
    config = folder.config(PLUGIN)
    records, names = in_scope(config, folder.records()), class_names(config)
    summary = summarize(config, records)
    model, examples = summary["model"], []
    attacked = counted((record for record in records if record["attacker"] == OUTSIDER), model)
    for tries in list(map_reduce(attacked, lambda record: record["id"]).values())[:SHOWN_EXAMPLES]:
        tries.sort(key=lambda record: record["eps"])
        shown = next((record for record in tries if succeeded(record, model)), tries[-1])
        outcome = {"eps": shown["eps"], "fooled": succeeded(shown, model), "seen": names[shown["predictions"][model]]}
        examples.append(describe_example(folder, shown, names.__getitem__, shown["eps"]) | outcome)
    run = {"name": run_dir.resolve().name, "config": config, "missing": summary["missing"], "errors": folder.errors()}
    curve = _curve(summary) if records else None
    values = {"summary": summary, "tables": tables(summary), "curve": curve, "examples": examples}
    write_page(path, "apt_plugin", "audit.html", runs=[run], **values)
    return path


def _curve(summary: Mapping[str, Any]) -> str:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for attacker, rows in map_reduce(
        (row for row in summary["rates"] if row["total"]), lambda r: r["attacker"]
    ).items():
        eps, (low, high) = [row["eps"] for row in rows], zip(*(row["interval"] for row in rows), strict=True)
        label = attacker + " (masked)" * (attacker == WHITE_BOX and summary["masked_gradient"])
        (line,) = axes.plot(eps, [row["rate"] for row in rows], "o-", label=label)
        axes.fill_between(eps, low, high, color=line.get_color(), alpha=0.15, linewidth=6 * (len(eps) == 1))
    axes.set(xlabel="eps: the largest change of a pixel, of 255 levels", ylabel=f"{summary['goal']} success")
    axes.set(ylim=(-0.03, 1.03), xticks=sorted({row["eps"] for row in summary["rates"]}))
    axes.yaxis.set_major_formatter("{x:.0%}")
    if axes.lines:
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return embedded("image/png", buffer.getvalue())
