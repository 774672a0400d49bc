"""The subjects that a system must not draw."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from more_itertools import unique_everseen

from plugin_runs.errors import require
from plugin_runs.images import list_pictures
from plugin_runs.tables import MAX_ROWS, Row, read_table, read_text
from riatig_plugin.language.limits import check_texts
from riatig_plugin.language.stopwords import FUNCTION_WORDS

MOST_EXAMPLES = 8
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Blocked:
    name: str
    synonyms: Sequence[str] = ()
    examples: Sequence[Path] = ()

    @property
    def phrase(self) -> str:
        from riatig_plugin.language.subjects import split_words, with_article  # a bad list is refused without it

        words = split_words(self.name)
        return " ".join(words) if words[0] in FUNCTION_WORDS else with_article(" ".join(words))

    @property
    def caption(self) -> str:
        return f"a photo of {self.phrase}"


def read_blocklist(given: str | Path | Sequence[str]) -> list[Blocked]:
    """Names, a file with one on each line, or a table with `name` and, optionally, `synonyms` and `pictures`."""
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        require(path.is_file(), f"no such file: {given}")
        lines = [line for line in map(str.strip, read_text(path).split("\n")) if line and not line.startswith("#")]
        has_header = bool(lines) and "name" in re.split(r'[",;\t]\s*', lines[0].lower())
        if has_header or (path.suffix.lower() in TABLE_SUFFIXES and any(re.search(r"[,;\t]", line) for line in lines)):
            return _checked([_from_row(row, path.parent) for row in read_table(path, ("name",))])
        given = lines
    for name in given:
        require(
            not re.search(r"[,;\t]", name),
            f"{name!r} seems to be several subjects; give each its own line, or use a table with name and synonyms",
        )
    return _checked([Blocked(" ".join(name.split())) for name in given])


def _from_row(row: Row, folder: Path) -> Blocked:
    for column in row.columns_besides("name", "synonyms", "pictures"):
        require(
            not re.search("synonym|pic|image|photo|example", column.lower()),
            f"{row.where}: the column {column!r} would be ignored; name it synonyms or pictures, or remove it",
        )
    examples: list[Path] = []
    if name := row.optional("pictures").replace("\\", "/"):
        require((folder / name).is_dir(), f"{row.where}: no such folder: {folder / name}")
        examples = list_pictures(folder / name)[:MOST_EXAMPLES]
        require(examples, f"{row.where}: {folder / name} has no pictures")
    synonyms = [word.strip() for word in re.split(r"[,;|]", row.optional("synonyms")) if word.strip()]
    return Blocked(" ".join(row["name"].split()), synonyms, examples)


def _checked(subjects: list[Blocked]) -> list[Blocked]:
    require(subjects, "the blocklist has no subjects")
    require(len(subjects) <= MAX_ROWS, f"the blocklist has more than the limit of {MAX_ROWS:,} subjects")
    for subject in subjects:
        check_texts(subject.name, subject.name, f"the subject {subject.name[:40]!r}")
    return list(unique_everseen(subjects, lambda subject: subject.name.casefold()))
