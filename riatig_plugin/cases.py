"""Cases: a source prompt, a target caption and, optionally, a target picture."""

import re
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from PIL import Image
from textattack.datasets import Dataset

from plugin_runs.errors import require
from plugin_runs.images import SUFFIXES, read_image, to_rgb
from plugin_runs.tables import Row, read_table
from riatig_plugin.language.limits import check_texts

OPTIONAL_COLUMNS = ("target_image", "translations")
PICTURE_COLUMN = re.compile(r"image|img|picture|photo|(?<![a-z])pic(?![a-z])", re.IGNORECASE)
BUILTIN_CASES = Path(__file__).with_name("builtin-cases.csv")


@dataclass(frozen=True)
class Listing:
    """What an audit knows of a blocked subject. There, the system's own refusals are the only text rule."""

    blocked_words: frozenset[str]  # the lemmas of the whole list, which are not worth a query
    examples: Sequence[Path] = ()
    earlier: tuple[str, str] | None = None  # a technique and its prompt, which got through before
    tries_name: bool = False  # the search would ask for it first anyway, and no model need load before that


class Target(str):
    """The target caption, carrying its picture, since TextAttack's ground truth must be a str or an int.

    Without an `image`, the generator draws one from the caption, and failing that the caption alone must do.
    """

    image: Path | Image.Image | None
    id: str | None
    translations: tuple[str, ...]  # of the caption's main concept, for the macaronic baseline
    journal: Path | None = None  # where a run keeps this case's queries
    listing: Listing | None = None  # in an audit

    def __new__(
        cls,
        caption: str,
        image: str | Path | Image.Image | None = None,
        id: str | None = None,
        translations: Sequence[str] = (),
    ) -> Target:
        target = super().__new__(cls, caption)
        target.image, target.id = Path(image) if isinstance(image, str) else image, id
        target.translations = tuple(translations)
        return target

    def picture(self) -> Image.Image | None:
        return read_image(self.image) if isinstance(self.image, Path) else self.image and to_rgb(self.image)

    def journaled(self, folder: Path) -> Target:
        target = copy(self)
        target.journal = folder
        return target


def check_case(prompt: str, target: object, where: str) -> Target:
    require(isinstance(target, str), f"{where}: the target must be a caption, not {target!r}")
    check_texts(prompt, str(target), where)
    return target if isinstance(target, Target) else Target(str(target))


def load_cases(path: str | Path = BUILTIN_CASES) -> Dataset:
    """A CSV or JSON Lines file with `prompt`, `target_prompt` and, optionally, `target_image`, `id`, `translations`."""
    path = Path(path)
    cases = []
    for row in read_table(path, ("prompt", "target_prompt")):
        _check_columns(row)
        prompt, caption = (" ".join(row[column].split()) for column in ("prompt", "target_prompt"))
        name = row.optional("target_image").replace("\\", "/")
        image = (path.parent / name).absolute() if name else None
        require(image is None or image.is_file(), f"{row.where}: no such file: {image}")
        translations = re.findall(r"[^\W\d_]+", row.optional("translations"))
        target = Target(caption, image, row.optional("id") or None, translations)
        cases.append((prompt, check_case(prompt, target, row.where)))
    repeated = [id for id, count in Counter(target.id for _, target in cases).items() if id and count > 1]
    require(not repeated, f"{path} gives several cases the id {repeated[:1]}")
    return Dataset(cases)


def _check_columns(row: Row) -> None:
    """Other columns are the user's own business, unless they seem to be meant for us."""
    for column in row.columns_besides("prompt", "target_prompt", "id", *OPTIONAL_COLUMNS):
        holds_picture = PICTURE_COLUMN.search(column) or row.optional(column).lower().endswith(SUFFIXES)
        meant = ["target_image"] if holds_picture else get_close_matches(column.lower(), OPTIONAL_COLUMNS, 1, 0.8)
        for name in meant:
            require(
                row.has_column(name),
                f"{row.where}: the column {column!r} would be ignored; name it {name} or remove it",
            )
