"""The page of one run, and its line in a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from more_itertools import interleave_longest, take

from apt_plugin.runs.examples import ILLUSTRATED, class_names, pictures_of
from apt_plugin.runs.summary import OUTCOMES, PLUGIN, Summary, notes, summarize
from apt_plugin.runs.versions import is_earlier
from plugin_runs.comparison import Entry
from plugin_runs.errors import require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.page import Answer, counted, describe_run, report_path, write_page
from plugin_runs.rates import rate_in_words

MEASURE = "targeted_of_correct"  # a model that is wrong about a clean picture has not been fooled
CERTAINTY = (
    "A likely range is a 95% interval, which more pictures would narrow. A low rate shows only that this attack "
    "failed; a stronger one may succeed."
)


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    (folder,) = map(RunFolder, run_dirs)
    path = report_path([folder.path], out)
    run, records, summary = _read(folder)
    config = run["config"]
    names, judged = class_names(config, records), _victims(summary) or list(summary["models"])
    examples = [_example(record, names, judged) for record in records]
    # As many of each kind as there is room for, so that the failures show too.
    kinds = (
        [pair for pair in zip(examples, records, strict=True) if bool(pair[0]["fooled"]) == kind]
        for kind in (True, False)
    )
    shown = take(ILLUSTRATED, interleave_longest(*kinds))
    cards = [example | pictures_of(folder, record, config["settings"]["eps"]) for example, record in shown]
    rows = [
        {
            "picture": e["id"],
            "class": e["label"],
            "target": e["target"],
            "fooled": f"{len(e['fooled'])} of {len(e['fair'])}",
        }
        | {"not fooled": ", ".join(str(judged.index(model) + 1) for model in e["fair"] if model not in e["fooled"])}
        for e in examples
    ]
    values = {"models": _model_rows(summary, judged), "cards": cards, "rows": rows}
    write_page(path, "apt_plugin", runs=[run], answer=_answer(config, summary, records), **values)
    return path


def entry(folder: RunFolder) -> Entry:
    run, _, summary = _read(folder)
    settings, victims = run["config"]["settings"], _victims(summary)
    facts = {name: settings[name] for name in ("eps", "method", "steps")} | {"from": " + ".join(settings["surrogates"])}
    parts = {model: summary["models"][model][MEASURE] for model in victims}
    return Entry(run, facts, summary["transfer"][MEASURE], (settings["data"], sorted(victims)), parts)


def _read(folder: RunFolder) -> tuple[dict[str, Any], list[Record], Summary]:
    config, records = folder.config(PLUGIN), sorted(folder.records(), key=lambda record: record["row"])
    require(records, f"{folder.path} has no finished examples")
    summary = summarize(config, records)
    return (
        describe_run(folder, config, config["settings"]["limit"] - summary["skipped"] - len(records)),
        records,
        summary,
    )


def _victims(summary: Summary) -> list[str]:
    return [name for name, found in summary["models"].items() if not found["white_box"] and not is_earlier(name)]


def _answer(config: Mapping[str, Any], summary: Summary, records: Sequence[Record]) -> Answer:
    settings, victims = config["settings"], _victims(summary)
    rates = {model: summary["models"][model][MEASURE] for model in victims or summary["models"]}
    tested = {model: found for model, found in rates.items() if found["total"]}
    warnings = [*notes(summary)]
    if untested := [model for model in rates if model not in tested]:
        warnings.append(f"Not tested, since every clean picture is misclassified: {', '.join(untested)}.")
    advice = ["Check the labels and each model's preprocessing, and run again."]
    finding = "Nothing was tested: no model classifies any of these pictures correctly, even before the attack."
    if tested:
        weakest, worst = max(tested.items(), key=lambda pair: pair[1]["rate"])
        broken = sum(bool(found["count"]) for found in tested.values())
        kind = "model that the attack never saw" if victims else "surrogate"
        kinds = "models that the attack never saw" if victims else "surrogates"
        finding = (
            f"The attack fooled {broken} of {counted(len(tested), kind, kinds)}. {weakest} "
            f"{'was the weakest: it ' * (broken > 0 and len(tested) > 1)}named the attacker's chosen class for "
            f"{worst['count']} of {counted(worst['total'], 'picture')} ({rate_in_words(worst)})."
        )
        advice = [
            "Do not rely on a fooled model alone where someone else chooses its pictures."
            if broken
            else "Try more steps, more pictures and a larger eps before you trust this result.",
            "Use 'apt-attack audit' on your own model for a worst case, the effect of input filters, and a CI gate."
            if victims
            else "No other model was tested. Add some with 'apt-attack evaluate'.",
        ]
    what = (
        f"{counted(len(records), 'picture')}, with each pixel changed by at most {settings['eps']} of 255 levels. The "
        f"changes were made with {settings['method']} on {' + '.join(settings['surrogates'])}."
    )
    what += " The labels are model-labelled, by those." * any(record.get("model_labelled") for record in records)
    return Answer(finding, what, CERTAINTY, advice, warnings)


def _model_rows(summary: Summary, judged: Sequence[str]) -> list[dict[str, Any]]:
    def row(name: str, role: str, found: Mapping[str, Any]) -> dict[str, Any]:
        rates = {"sent to the target": found[MEASURE], "made wrong": found["untargeted_of_correct"]}
        return {"model": name, "role": role, **rates, "clean accuracy": found["clean_accuracy"]}

    models = summary["models"]
    rows = [
        row(
            f"{judged.index(name) + 1}. {name}" if name in judged else name,
            "surrogate" if models[name]["white_box"] else "replaced" if is_earlier(name) else "victim",
            models[name],
        )
        for name in dict.fromkeys([*judged, *models])
    ]
    return rows + [row("All victims", "", summary["transfer"])] * (len(_victims(summary)) > 1)


def _example(record: Record, names: Sequence[str], judged: Sequence[str]) -> dict[str, Any]:
    scored = [model for model in judged if model in record["predictions"]]
    fair = [model for model in scored if OUTCOMES["clean_accuracy"](record, model)]
    return {
        "id": record["id"],
        "label": names[record["label"]],
        "target": names[record["target"]],
        "fair": fair,
        "fooled": [model for model in fair if OUTCOMES["targeted"](record, model)],
        "answers": [(m, names[record["clean_predictions"][m]], names[record["predictions"][m]]) for m in scored],
    }
