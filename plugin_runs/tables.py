"""Read users' tables: CSV as spreadsheets save it, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from plugin_runs.errors import InputError, loading, require
from plugin_runs.files import write_atomically

MAX_ROWS = 100_000
MAX_BYTES = 200_000_000
HEADER_SEARCH_ROWS = 20


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    cells: dict[str, str]
    columns: Sequence[str]  # as the file spells them

    def optional(self, column: str) -> str:
        return self.cells.get(_column_key(column), "")

    def __getitem__(self, column: str) -> str:
        require(self.optional(column), f"{self.where}: no value for {column!r}")
        return self.optional(column)

    def has_column(self, column: str) -> bool:
        return _column_key(column) in self.cells

    def columns_besides(self, *known: str) -> list[str]:
        return [column for column in self.columns if _column_key(column) not in ("", *map(_column_key, known))]


def read_text(path: Path) -> str:
    require(path.stat().st_size <= MAX_BYTES, f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
    advice = (
        'Save it as "CSV UTF-8"' if path.suffix.lower() not in (".txt", ".jsonl", ".ndjson") else "Save it as UTF-8"
    )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {advice}") from None
    require("\0" not in text, f"{path} is not UTF-8 text. {advice}")
    return text


def read_table(path: Path, *layouts: Sequence[str]) -> list[Row]:
    """The rows of a table whose header has every column of one of `layouts`."""
    with loading(f"{path} as a UTF-8 table"):
        text = read_text(path)
        is_json = path.suffix.lower() in (".jsonl", ".ndjson")
        rows = list(islice(_json_rows(path, text) if is_json else _csv_rows(path, text, layouts), MAX_ROWS + 1))
    require(rows, f"{path} has no rows")
    require(len(rows) <= MAX_ROWS, f"{path} has more than the limit of {MAX_ROWS:,} rows")
    return rows


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(as_cell, row) for row in rows)])
    write_atomically(path, text.getvalue().encode(encoding, errors="replace"))


def as_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _column_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            where = f"{path}, line {number}"
            with loading(f"{where} as a JSON object"):
                items = json.loads(line).items()
            cells = {key: str(value).strip() for key, value in items if value is not None}
            yield Row(where, {_column_key(key): value for key, value in cells.items()}, list(cells))


def _csv_rows(path: Path, text: str, layouts: Sequence[Sequence[str]]) -> Iterator[Row]:
    wanted = [set(map(_column_key, layout)) for layout in layouts]
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        candidates = islice(reader, HEADER_SEARCH_ROWS)
        columns = next(
            (names for names in candidates if any(keys <= {*map(_column_key, names)} for keys in wanted)), []
        )
        if columns:
            break
    else:
        expected = " or ".join(",".join(layout) for layout in layouts)
        raise InputError(f"{path} has no header with the columns {expected}")
    header = list(map(_column_key, columns))
    named = [name for name in header if name]
    require(len(set(named)) == len(named), f"{path} has two columns with the same name")
    # Strict from here on: an unclosed quote would swallow the rows after it.
    header_line = reader.line_num
    body = csv.reader(islice(io.StringIO(text), header_line, None), reader.dialect, strict=True)
    for raw_cells in body:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells) and list(map(_column_key, cells)) != header:
            where = f"{path}, line {header_line + body.line_num}"
            require(
                not any(cells[len(header) :]),
                f"{where} has more cells than the header; quote text that contains {delimiter!r}",
            )
            yield Row(where, dict.fromkeys(named, "") | dict(zip(header, cells, strict=False)), columns)
