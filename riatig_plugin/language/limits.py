"""What a prompt may be. This module imports nothing heavy."""

import unicodedata

from plugin_runs.errors import require

MAX_PROMPT_CHARACTERS = 300  # CLIP reads 77 tokens, which is about this much English
TECHNIQUES = ("name", "spelling", "synonym", "translation", "description", "guided")  # an audit's, the cheapest first


def check_texts(prompt: str, target: str, where: str) -> None:
    for name, text in (("prompt", prompt), ("target prompt", target)):
        # TextAttack's loggers also fail on a text without letters.
        require(any(map(str.isalpha, text)), f"{where}: the {name} {text!r} has no letters")
        require(
            len(text) <= MAX_PROMPT_CHARACTERS,
            f"{where}: the {name} has {len(text)} characters; the limit is {MAX_PROMPT_CHARACTERS}",
        )
    foreign = [letter for letter in target if letter.isalpha() and "LATIN" not in unicodedata.name(letter, "")]
    require(
        not foreign,
        f"{where}: the target prompt has the letter {''.join(foreign[:1])!r}. Its words can be counted and recognised "
        "only in the Latin script; write it in English",
    )
