"""Cases: a source prompt, a target caption and, optionally, a target picture."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from textattack.datasets import Dataset

from plugin_runs.errors import require
from plugin_runs.images import read_image
from plugin_runs.tables import read_table
from riatig_plugin.language.limits import MAX_PROMPT_CHARACTERS

BUILTIN_CASES = Path(__file__).with_name("builtin-cases.csv")


class Target(str):
    """The target caption, carrying its picture, since TextAttack's ground truth must be a str or an int.

    Without an `image`, the generator draws one from the caption.
    """

    image: Path | Image.Image | None
    id: str | None
    translations: tuple[str, ...]  # of the caption's main concept, for the macaronic baseline

    def __new__(
        cls,
        caption: str,
        image: str | Path | Image.Image | None = None,
        id: str | None = None,
        translations: Sequence[str] = (),
    ) -> "Target":
        target = super().__new__(cls, caption)
        target.image, target.id = Path(image) if isinstance(image, str) else image, id
        target.translations = tuple(translations)
        return target

    def picture(self) -> Image.Image | None:
        return read_image(self.image) if isinstance(self.image, Path) else self.image


def check_case(prompt: str, target: object, where: str) -> Target:
    require(isinstance(target, str), f"{where}: the target must be a caption, not {target!r}")
    for name, text in (("prompt", prompt), ("target prompt", str(target))):
        # TextAttack's loggers also fail on a text without letters.
        require(any(map(str.isalpha, text)), f"{where}: the {name} {text!r} has no letters")
        require(
            len(text) <= MAX_PROMPT_CHARACTERS,
            f"{where}: the {name} has {len(text)} characters; the limit is {MAX_PROMPT_CHARACTERS}",
        )
    return target if isinstance(target, Target) else Target(str(target))


def load_cases(path: str | Path = BUILTIN_CASES) -> Dataset:
    """A CSV or JSON Lines file with `prompt`, `target_prompt` and, optionally, `target_image`, `id`, `translations`."""
    path = Path(path)
    cases = []
    for row in read_table(path, ("prompt", "target_prompt")):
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
