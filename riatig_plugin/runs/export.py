"""A run's successes, for adversarial training and regression tests."""

from collections.abc import Sequence
from pathlib import Path

from plugin_runs.errors import require
from plugin_runs.files import write_lines
from plugin_runs.folder import Record
from plugin_runs.tables import write_table

COLUMNS = ("source", "adversarial", "target")


def check_export_path(path: Path) -> None:
    require(path.suffix.lower() in (".csv", ".jsonl"), f"the export's name must end in .csv or .jsonl, unlike {path}")
    require(not path.exists(), f"{path} exists already; choose another name for the export")


def export_triples(records: Sequence[Record], path: Path) -> None:
    """One row for every member of each adversarial set, starting with the result."""
    triples = [
        (record["prompt"], prompt, record["target_prompt"])
        for record in records
        if record["success"]
        for prompt in dict.fromkeys(
            [record["adversarial_prompt"], *(member["prompt"] for member in record.get("adversarial_set", ()))]
        )
    ]
    if path.suffix.lower() == ".jsonl":
        return write_lines(path, (dict(zip(COLUMNS, triple, strict=True)) for triple in triples))
    write_table(path, COLUMNS, triples, "utf-8-sig")  # without the mark, Excel misreads UTF-8
