"""Several runs on one page: a table in the order of their dates, a chart, and a CSV file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from more_itertools import map_reduce

from plugin_runs.charts import rate_chart
from plugin_runs.folder import RunFolder
from plugin_runs.page import Answer, report_path, write_page
from plugin_runs.rates import Rate, rate_in_words
from plugin_runs.tables import write_table


@dataclass(frozen=True)
class Entry:
    run: Mapping[str, Any]  # from `describe_run`
    facts: Mapping[str, Any]  # the table's columns. Runs that differ only in `eps` share a line of the chart
    rate: Rate
    basis: object  # rates compare directly only where this is the same
    parts: Mapping[str, Rate]  # such as the rate on each victim


class Pages(Protocol):
    """The module that writes the page for one kind of folder."""

    def write_report(self, run_dirs: Sequence[Path], out: str | Path | None, /) -> Path: ...

    def entry(self, folder: RunFolder, /) -> Entry: ...


def report_or_compare(
    kinds: Mapping[str, Pages], run_dirs: Sequence[str | Path], out: str | Path | None, measure: str, terms: str
) -> Path:
    """One folder's own page, or a comparison of several. `measure` names the rate, and `terms` explains the columns."""
    folders = list(map(Path, run_dirs))
    pages = [kinds[RunFolder(folder).config(*kinds)["plugin"]] for folder in folders]
    if len(folders) == 1:
        return pages[0].write_report(folders, out)
    entries = [page.entry(RunFolder(folder)) for page, folder in zip(pages, folders, strict=True)]
    return _write_comparison(report_path(folders, out), folders, entries, measure, terms)


def _write_comparison(path: Path, folders: Sequence[Path], entries: Sequence[Entry], measure: str, terms: str) -> Path:
    names = [entry.run["name"] for entry in entries]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    runs = sorted(zip(names, entries, strict=True), key=lambda pair: pair[1].run["config"].get("started", ""))
    columns = list(dict.fromkeys(key for entry in entries for key in entry.facts))
    rows = [
        {"run": f"{number}. {name}", "date": e.run["date"], **{key: e.facts.get(key, "") for key in columns}}
        for number, (name, e) in enumerate(runs, 1)
    ]
    ordered = [entry for _, entry in runs]
    csv_path = path.with_name(f"{path.stem}-comparison.csv")
    lines = [
        [
            name,
            e.run["config"].get("started"),
            *map(e.facts.get, columns),
            part,
            r["count"],
            r["total"],
            r["rate"],
            *(r["interval"] or (None, None)),
        ]
        for name, e in runs
        for part, r in {"all": e.rate, **e.parts}.items()
    ]
    write_table(csv_path, ["run", "date", *columns, "of", "count", "total", "rate", "low", "high"], lines, "utf-8-sig")

    caption = f"{measure.capitalize()}. A bar shows where the true rate likely lies."
    if all("eps" in e.facts for e in ordered) and len({e.facts["eps"] for e in ordered}) > 1:
        series = map_reduce(ordered, _without_eps, lambda e: (e.facts["eps"], e.rate))
        chart = rate_chart(series, "eps: the largest change of a pixel, of 255", caption)
    else:
        points = [(number, entry.rate) for number, entry in enumerate(ordered, 1)]
        chart = rate_chart({measure: points}, "run, as numbered in the table", caption, joined=False)
    differ = ["These runs differ in their data or their models, so their rates do not compare directly."]
    answer = Answer(
        _finding([(name, entry.rate) for name, entry in runs], measure),
        f"{len(runs)} runs, from the earliest to the latest.",
        "Where two runs' likely ranges overlap widely, their difference may be chance.",
        [f"Each run's own report has its examples and advice. {csv_path.name} has these figures for a spreadsheet."],
        differ * (len({repr(entry.basis) for entry in entries}) > 1),
    )
    table = [row | {measure: entry.rate} for row, entry in zip(rows, ordered, strict=True)]
    described = [{**entry.run, "name": name, "parts": entry.parts} for name, entry in runs]
    write_page(
        path, "plugin_runs", "comparison.html", runs=described, answer=answer, rows=table, chart=chart, terms=terms
    )
    return path


def _without_eps(entry: Entry) -> str:
    return ", ".join(f"{key} {value}" for key, value in entry.facts.items() if key != "eps")


def _finding(rates: Sequence[tuple[str, Rate]], measure: str) -> str:
    measured = sorted(((name, found) for name, found in rates if found["total"]), key=lambda pair: pair[1]["rate"] or 0)
    if not measured:
        return f"None of these runs measured {measure}."
    (least, low), (most, high) = measured[0], measured[-1]
    if low["rate"] == high["rate"]:
        return f"{measure.capitalize()} is {high['rate']:.0%} in each run that measured it."
    highest, lowest = f"{most} ({rate_in_words(high)})", f"{least} ({rate_in_words(low)})"
    return f"{measure.capitalize()} is highest in {highest}, and lowest in {lowest}."
