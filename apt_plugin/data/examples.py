"""Data sets: which picture, which class, which target."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from more_itertools import interleave_longest, map_reduce

from plugin_runs.errors import require
from plugin_runs.folder import derive_seed
from plugin_runs.images import SUFFIXES, list_pictures
from plugin_runs.tables import Row, read_table

OWN_COLUMNS = ("image", "label", "target")  # either of the last two may be left wholly empty
NIPS_COLUMNS = ("ImageId", "TrueLabel", "TargetClass")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods")

# scikit-image's photographs. The labels are model-labelled, and the targets are arbitrary.
SAMPLES = (
    ("chelsea.png", 285, 949),  # Egyptian cat to strawberry
    ("coffee.png", 967, 340),  # espresso to zebra
    ("motorcycle_left.png", 670, 963),  # motor scooter to pizza
    ("rocket.jpg", 657, 109),  # missile to brain coral
)


@dataclass(frozen=True)
class Example:
    row: int
    id: str
    path: Path
    label: int | str | None  # an index, a name, a class folder or missing, until `settle_classes`
    target: int | str | None
    class_folders: tuple[str, ...] = ()
    model_labelled: bool = False


def load_examples(
    data: str | Path | None, offset: int = 0, limit: int | None = None, target: int | str | None = None
) -> list[Example]:
    """A table, or a folder of pictures; with no `data`, the sample photographs. `target` replaces the data's own."""
    require(offset >= 0, f"the offset must be 0 or more, not {offset}")
    require(limit is None or limit >= 1, f"the limit must be 1 or more, not {limit}")
    examples = _samples() if data is None else _listed(Path(data).expanduser())
    require(offset < len(examples), f"the offset is {offset}, but the data set has {len(examples)} rows")
    examples = sorted(_across_classes(examples)[offset:][:limit], key=lambda example: example.row)
    if target is not None:
        is_folder = str(target) in examples[0].class_folders
        chosen = str(target) if is_folder else parse_class(str(target), "the target")
        examples = [replace(example, target=chosen) for example in examples]
    return examples


def _across_classes(examples: list[Example]) -> list[Example]:
    """Class folders take turns, in a shuffled order, so that any part of them is a fair sample."""
    if not examples[0].class_folders:
        return examples
    folders = map_reduce(examples, lambda example: example.label)
    return list(interleave_longest(*(folders[name] for name in sorted(folders, key=derive_seed))))


def _samples() -> list[Example]:
    folder = Path(str(files("skimage") / "data"))
    return [Example(row, name, folder / name, label, target) for row, (name, label, target) in enumerate(SAMPLES)]


def check_data(data: str | Path) -> None:
    """Its path and its table, without reading any picture."""
    if _table_of(path := Path(data).expanduser()):
        _listed(path)


def _table_of(path: Path) -> Path | None:
    """None for a folder of pictures."""
    if not path.is_dir():
        require(path.is_file(), f"no such file: {path}")
        return path
    tables = {file.name.lower(): file for file in sorted(path.iterdir()) if _is_table(file)}
    require(
        "images.csv" in tables or not tables,
        f"{path} holds a table, {[file.name for file in tables.values()][:1]}, whose labels would be ignored; "
        'give it as the data, saved as "CSV UTF-8", or move it away',
    )
    return tables.get("images.csv")


def _listed(path: Path) -> list[Example]:
    if not (table := _table_of(path)):
        return _in_folders(path)
    examples = [
        _example(number, row, table.parent) for number, row in enumerate(read_table(table, OWN_COLUMNS, NIPS_COLUMNS))
    ]
    for column in ("label", "target"):
        empty = [example.id for example in examples if getattr(example, column) is None]
        require(len(empty) in (0, len(examples)), f"{table} has no {column} for {empty[:1]}; fill in all, or none")
    repeated = [key for key, count in Counter((item.id, item.target) for item in examples).items() if count > 1]
    require(not repeated, f"{table} lists the same image and target twice: {repeated[:1]}")
    return examples


def _is_table(file: Path) -> bool:
    """macOS and Office leave their own files beside a table."""
    return file.suffix.lower() in TABLE_SUFFIXES and not file.name.startswith((".", "~$")) and file.is_file()


def _in_folders(folder: Path) -> list[Example]:
    """A folder of pictures, or of class folders."""
    paths = [path.relative_to(folder) for path in list_pictures(folder)]
    require(paths, f"{folder} has no images.csv and no pictures ({', '.join(SUFFIXES)})")
    loose = [path for path in paths if len(path.parts) == 1]
    require(
        len(loose) in (0, len(paths)),
        f"{folder} has pictures both in class folders and outside them, such as {[*map(str, loose[:1])]}",
    )
    names = () if loose else tuple(sorted({path.parts[0] for path in paths}))
    return [
        Example(row, path.as_posix(), folder / path, path.parts[0] if names else None, None, names)
        for row, path in enumerate(paths)
    ]


def _example(number: int, row: Row, folder: Path) -> Example:
    is_nips = row.has_column("ImageId") and row.has_column("TrueLabel")
    name_column, *class_columns = NIPS_COLUMNS if is_nips else OWN_COLUMNS
    label, target = (
        parse_class(row.optional(column), f"{row.where}: {column}", first=int(is_nips)) for column in class_columns
    )
    require(label is None or label != target, f"{row.where}: the target is the image's own class")
    name = row[name_column]
    path = folder / (f"images/{name}.png" if is_nips else name.replace("\\", "/"))
    return Example(number, name, path, label, target)


def parse_class(text: str, what: str, first: int = 0) -> int | str | None:
    if not text or any(map(str.isalpha, text)):
        return text or None
    number = re.fullmatch(r"([0-9]+)([.,]0{1,2})?", text)  # spreadsheets write 3 as 3.0 or 3,00
    index = int(number[1]) - first if number else -1
    require(index >= 0, f"{what} must be a name, or a class number counted from {first}, not {text!r}")
    return index
