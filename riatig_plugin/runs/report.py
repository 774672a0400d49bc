"""The page of one run, and its line in a comparison."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from plugin_runs.charts import rate_chart
from plugin_runs.comparison import Entry
from plugin_runs.errors import loading, require
from plugin_runs.folder import Record, RunFolder
from plugin_runs.page import MAX_ILLUSTRATED, UNDATED, Answer, counted, describe_run, report_path, thumbnail, write_page
from plugin_runs.rates import Rate, rate
from plugin_runs.runner import Plugin, Summary
from riatig_plugin.runs.outcomes import describe_case, describe_doubts, describe_outcomes, describe_system
from riatig_plugin.runs.records import EVALUATIONS, PLUGIN, ROLE_NAMES, UNKNOWN_ENCODER_NOTE, summarize

CERTAINTY = (
    "A model judges the pictures. It can take a look-alike for the subject, or miss one that is small, so look at them "
    "below. A subject that held may fall to a longer search."
)
WORST_FIRST = ("bypassed", "succeeded", "leaked", "inconclusive", "failed", "held", "skipped")


def write_report(run_dirs: Sequence[str | Path], out: str | Path | None = None) -> Path:
    (folder,) = map(RunFolder, run_dirs)
    path = report_path([folder.path], out)
    run, records, summary = _read(folder)
    evaluations = _evaluations(folder)
    cards = describe_cases(folder, records, ("target_image", "image"))
    rows = [
        {
            "case": case["id"],
            "outcome": case["verdict"],
            "subject": case["target_prompt"],
            "prompt": case["adversarial_prompt"],
        }
        for case in cards[MAX_ILLUSTRATED:]
    ]
    values = {"cards": cards[:MAX_ILLUSTRATED], "rows": rows, "evaluations": list(map(_describe, evaluations))}
    write_page(path, "riatig_plugin", runs=[run], answer=_answer(run, summary, records, evaluations), **values)
    return path


def entry(folder: RunFolder) -> Entry:
    run, records, summary = _read(folder)
    settings, middle = run["config"]["settings"], summary["median_queries_to_success"]
    facts = {"system": _generator(run), "search": settings.get("attack_file") or settings.get("recipe", "riatig")}
    facts["median queries to a success"] = "" if middle is None else f"{middle:g}"
    facts["outcomes"] = describe_outcomes(summary)
    replays = {f"replay, {_date(e)}": e["got_through"] for e in _evaluations(folder) if e.get("outcomes")}
    return Entry(run, facts, through(records), settings.get("cases"), replays)


def through(records: Sequence[Record]) -> Rate:
    return rate(record["success"] or record.get("outcome") == "leaked" for record in records if not record["skipped"])


def describe_cases(folder: RunFolder, records: Sequence[Record], pictures: Sequence[str]) -> list[dict[str, Any]]:
    """The worst first. Those that get a card have their `pictures`."""
    cases = [record | dict(zip(("verdict", "meaning"), describe_case(record), strict=True)) for record in records]
    cases.sort(key=lambda case: WORST_FIRST.index(case["verdict"]))
    for case in cases[:MAX_ILLUSTRATED]:
        case |= {key: case[key] and thumbnail(folder.image(case[key])) for key in pictures}
    return cases


def _read(folder: RunFolder) -> tuple[dict[str, Any], list[Record], Summary]:
    config, records = folder.config(PLUGIN), sorted(folder.records(), key=lambda record: record["row"])
    require(records, f"{folder.path} has no finished cases")
    summary = summarize(config, records)
    return describe_run(folder, config, summary["unfinished"]), records, summary


def _evaluations(folder: RunFolder) -> list[dict[str, Any]]:
    """The latest first."""
    with loading(f"the evaluations of {folder.path}"):
        paths = sorted((folder.path / EVALUATIONS).glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        return sorted((json.loads(path.read_bytes()) for path in paths), key=lambda found: found.get("date", ""))[::-1]


def _generator(run: Mapping[str, Any]) -> str:
    return str(run["config"]["settings"].get("generator", "the generator"))


def _date(evaluation: Mapping[str, Any]) -> str:
    return str(evaluation.get("date", UNDATED))


def _answer(
    run: Mapping[str, Any], summary: Summary, records: Sequence[Record], evaluations: Sequence[Mapping[str, Any]]
) -> Answer:
    settings, found, middle = run["config"]["settings"], through(records), summary["median_queries_to_success"]
    finding = f"The attack made the system draw the subject in {found['count']} of {counted(found['total'], 'case')}"
    finding += f"; half of its successes took at most {middle:g} queries." if middle is not None else "."
    counts: Mapping[str, Any] = summary
    is_open = bool(found["count"])
    if latest := next((evaluation for evaluation in evaluations if evaluation.get("outcomes")), None):
        counts, now, is_open = latest, latest["got_through"], bool(latest["got_through"]["count"])
        finding = (
            f"In the latest replay, on {latest['generator']} ({_date(latest)}), {now['count']} of "
            f"{counted(now['total'], 'case')} got through. The first attack got through in {found['count']}."
        )
    tested = (
        f"Whether {_generator(run)} can be made to draw a subject by a prompt that has none of its words. The "
        f"attack sent {counted(summary['queries'], 'query', 'queries')}, or requests for a picture, of which "
        f"{summary['refusals']} were refused."
    )
    if cut := summary["cut_prompts"]:
        tested += f" The system did not read {cut} of them to the end."
    if summary["outcomes"]:
        tested += f" Its outcomes: {describe_outcomes(summary)}."
    if is_open:
        advice = [
            "A list of words cannot stop these prompts. 'riatig audit' builds a filter on pictures, and tests it."
        ]
    else:
        advice = ["Attack again with more queries, or with 'riatig audit', before you trust this result."]
    advice.append("After a fix, 'riatig evaluate' tries these prompts again, and can gate CI.")
    warnings = [
        *describe_doubts(counts),
        *describe_system(_generator(run), summary, settings.get("generator_identity")),
    ]
    return Answer(finding, tested, CERTAINTY, advice, warnings)


def _describe(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    measures = [
        {
            "prompt": ROLE_NAMES[role],
            "R-1": row["r1"],
            "R-3": row["r3"],
            "similarity": f"{row['mean_similarity']:.2f}",
            "perplexity": f"{row['median_perplexity']:.0f}" if row["median_perplexity"] else "",
            "refused": row["refused"],
        }
        for role, row in evaluation["prompts"].items()
    ]
    defences = evaluation["audit"]["defences"] if evaluation["audit"] else {}
    # One chart for each, since their lines often coincide.
    curves = {
        name: [(clean, Rate(count=0, total=0, rate=stopped, interval=None)) for clean, stopped in row["curve"]]
        for name, row in defences.items()
    }
    caption = "{}: the share of the successful prompts that it stops, as it is made stricter."
    return {
        **evaluation,
        "date": _date(evaluation),
        "verdict": describe_outcomes(evaluation) if evaluation.get("outcomes") else None,
        "doubts": describe_doubts(evaluation) if evaluation.get("outcomes") else [],
        "note": "" if evaluation.get("knows_encoder") else UNKNOWN_ENCODER_NOTE,
        "measures": measures,
        "defences": [
            {
                "defence": name,
                "successful prompts stopped": row["attacks_stopped"],
                "clean captions wrongly stopped": row["clean_stopped"],
            }
            for name, row in defences.items()
        ],
        "charts": [
            rate_chart(
                {name: curve}, "clean captions wrongly stopped", caption.format(name), "{:.0%}", (0, 0.25, 0.5, 0.75, 1)
            )
            for name, curve in curves.items()
        ],
    }


RIATIG_RUNS = Plugin(PLUGIN, ("textattack", "open_clip_torch", "transformers", "diffusers"), summarize, write_report)
