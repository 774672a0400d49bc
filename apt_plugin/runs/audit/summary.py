"""An audit's figures, derived from its records."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from more_itertools import map_reduce

from apt_plugin.runs.audit.options import EXPECTING, OUTSIDER, ROWS_PER_PICTURE
from apt_plugin.runs.audit.verdict import Cells, changes, judge
from apt_plugin.runs.examples import class_names
from plugin_runs.folder import Record
from plugin_runs.rates import Rate, clustered_rate, is_beyond_chance, rate

PLUGIN = "apt-audit"


def succeeded(record: Record, model: str) -> bool:
    seen = record["predictions"][model]
    return bool(seen != record["label"] if record["target"] is None else seen == record["target"])


def counted(records: Iterable[Record], model: str) -> list[Record]:
    """Those whose picture the model classifies correctly when clean."""
    return [record for record in records if record["clean_predictions"].get(model) == record["label"]]


def in_scope(config: Mapping[str, Any], records: Iterable[Record]) -> list[Record]:
    """The folder may also hold those of a longer audit."""
    settings = config["settings"]
    rows = range(settings["limit"] * ROWS_PER_PICTURE)
    return [
        r
        for r in records
        if r["row"] in rows and r["eps"] in settings["eps"] and r["attacker"] in settings["attackers"]
    ]


def summarize(config: dict[str, Any], records: Sequence[Record], errors: int = 0) -> dict[str, Any]:
    settings, records = config["settings"], in_scope(config, records)
    model, goal, largest = settings["model"], settings["goal"], max(settings["eps"])
    found = map_reduce(records, lambda record: (record["attacker"], record["eps"]))
    groups = {key: found.get(key, []) for key in product(settings["attackers"], settings["eps"])}
    plain = {key: group for key, group in groups.items() if key[0] not in EXPECTING.values()}
    cells: Cells = {
        key: {r["row"] // ROWS_PER_PICTURE: succeeded(r, model) for r in counted(group, model)}
        for key, group in plain.items()
    }
    strongest = groups.get((OUTSIDER, largest), [])
    filtered = {name.removeprefix(f"{OUTSIDER}@"): model + name.removeprefix(OUTSIDER) for name in EXPECTING.values()}
    others = [name for name in config.get("models", {}) if name not in (model, *filtered.values())]
    summary = {
        "model": model,
        "goal": goal,
        "examples": len({record["row"] // ROWS_PER_PICTURE for record in records}),
        "errors": errors,
        "missing": len(groups) * settings["limit"] - sum(model in record["predictions"] for record in records),
        "clean_accuracy": config["clean"]["accuracy"],
        "surrogate_accuracy": config["surrogate_fit"] and config["surrogate_fit"]["accuracy"],
        "fools_surrogates": rate(record["fools_surrogates"] for record in strongest),
        "rates": [{"attacker": a, "eps": eps, "goal": goal, **rate(cell.values())} for (a, eps), cell in cells.items()],
        "filters": [
            {"filter": name, **_scores(groups, scorer, eps, f"{OUTSIDER}@{name}")}
            for (name, scorer), eps in product({"none": model, **filtered}.items(), settings["eps"])
            if strongest
        ],
        "other_models": [
            {"model": name, **_scores(groups, name, eps)} for name, eps in product(others, settings["eps"])
        ],
        "weakest_classes": _weakest(
            counted((r for r in records if r["attacker"] == OUTSIDER), model), model, class_names(config)
        ),
        "baseline": config["baseline"] and _compare(plain, model, config["baseline"]),
    }
    return summary | judge(config, summary, cells)


def _success(records: Iterable[Record], model: str) -> Rate:
    return rate(succeeded(record, model) for record in counted(records, model))


def _scores(groups: Mapping[Any, list[Record]], model: str, eps: int, expecting: str = "") -> dict[str, Any]:
    scored = [record for record in groups.get((OUTSIDER, eps), []) if model in record["predictions"]]
    return {
        "eps": eps,
        "clean_accuracy": rate(record["clean_predictions"][model] == record["label"] for record in scored),
        "outsider": _success(scored, model),
        "expecting": _success(groups.get((expecting, eps), []), model),
    }


def _weakest(records: Sequence[Record], model: str, names: Sequence[str]) -> list[dict[str, Any]]:
    """Over every eps, since at the largest they often all fall."""
    rows: list[dict[str, Any]] = []
    for label, members in map_reduce(records, lambda record: record["label"]).items():
        pictures = map_reduce(members, lambda record: record["id"], lambda record: succeeded(record, model))
        rows.append({"class": names[label], **clustered_rate(list(pictures.values()))})
    return sorted((row for row in rows if row["count"]), key=lambda row: (-row["rate"], -row["count"]))


def _compare(groups: Mapping[Any, list[Record]], model: str, baseline: Mapping[str, Any]) -> dict[str, Any]:
    """On the pictures that count in both audits."""
    rows: list[dict[str, Any]] = []
    for (attacker, eps), group in groups.items():
        now = {
            str(r["row"]): succeeded(r, model) for r in counted(group, model) if str(r["row"]) in baseline["outcomes"]
        }
        before = {row: baseline["outcomes"][row] for row in now}
        worse, better = changes(before, now)
        change = "within noise" if not is_beyond_chance(worse, better) else "worse" if worse > better else "better"
        row = {"attacker": attacker, "eps": eps, "before": rate(before.values()), "now": rate(now.values())}
        rows.append(row | {"newly_fooled": worse, "no_longer_fooled": better, "change": change})
    return {"name": baseline["name"], "rows": [row for row in rows if row["now"]["total"]]}
