"""A run's rates, derived from its records, and their table."""

from collections.abc import Callable, Sequence
from typing import Any

from apt_plugin.attack.missing import describe_missing
from apt_plugin.runs.versions import is_earlier, is_white_box
from plugin_runs.folder import Record
from plugin_runs.rates import Rate, clustered_rate, format_rate
from plugin_runs.showing import printable

PLUGIN = "apt"
Summary = dict[str, Any]

OUTCOMES: dict[str, Callable[[Record, str], bool]] = {
    "clean_accuracy": lambda record, model: record["clean_predictions"][model] == record["label"],
    "targeted": lambda record, model: record["predictions"][model] == record["target"],
    "untargeted": lambda record, model: record["predictions"][model] != record["label"],
}


def success_rate(
    records: Sequence[Record], models: Sequence[str], outcome: str = "targeted", only_correct: bool = False
) -> Rate:
    """The rate over images and models. `only_correct` leaves out images that a model already gets wrong."""

    def counts(record: Record, model: str) -> bool:
        return model in record["predictions"] and (not only_correct or OUTCOMES["clean_accuracy"](record, model))

    return clustered_rate(
        [[OUTCOMES[outcome](record, model) for model in models if counts(record, model)] for record in records]
    )


def summarize(config: dict[str, Any], records: Sequence[Record], errors: int = 0) -> Summary:
    def rates(models: Sequence[str]) -> dict[str, Rate]:
        return {outcome: success_rate(records, models, outcome) for outcome in OUTCOMES} | {
            f"{outcome}_of_correct": success_rate(records, models, outcome, only_correct=True)
            for outcome in ("targeted", "untargeted")
        }

    models = list(dict.fromkeys(model for record in records for model in record["predictions"]))
    white_box = [model for model in models if is_white_box(model, config)]
    return {
        "examples": len(records),
        "skipped": len(config.get("skipped", ())),
        "errors": errors,
        "missing_parts": list(
            dict.fromkeys(p for found in config.get("applied", {}).values() for p in found["missing"])
        ),
        "seconds_per_image": sum(record["seconds"] for record in records) / max(1, len(records)),
        "models": {model: {"white_box": model in white_box, **rates([model])} for model in models},
        "transfer": rates([model for model in models if model not in white_box and not is_earlier(model)]),
    }


def notes(summary: Summary) -> list[str]:
    """What a reader must know beside the rates."""
    found = {
        f"{summary['skipped']} images were skipped, since they are in the target class already.": summary["skipped"],
        describe_missing(summary["missing_parts"]): summary["missing_parts"],
        "An earlier version is what a name stood for before its model changed. It is in no mean.": any(
            map(is_earlier, summary["models"])
        ),
    }
    return [note for note, applies in found.items() if applies]


def format_summary(summary: Summary) -> str:
    from tabulate import tabulate  # a report does without it

    rows = {name + (" *" if entry["white_box"] else ""): entry for name, entry in summary["models"].items()}
    if summary["transfer"]["targeted"]["total"]:
        rows["mean, without *"] = summary["transfer"]
    tables = {
        "All images": {"clean accuracy": "clean_accuracy", "targeted": "targeted", "untargeted": "untargeted"},
        "Correctly classified images": {"targeted": "targeted_of_correct", "untargeted": "untargeted_of_correct"},
    }
    parts = [
        tabulate(
            [[name, *(format_rate(row[key]) for key in columns.values())] for name, row in rows.items()],
            [title, *columns],
        )
        for title, columns in tables.items()
    ]
    parts.append(
        "* white box: a surrogate. Brackets hold 95% intervals. "
        f"{summary['examples']} images, {summary['seconds_per_image']:.1f} s of attack each."
    )
    return printable("\n\n".join([*parts, *notes(summary)]))
