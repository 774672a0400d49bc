"""Other people's text, made safe to show and to share."""

import re
import sys
from pathlib import Path

# Terminals act on control characters, and the direction marks reorder what follows them.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
HOME_FOLDERS = re.compile(r"(?<![\w.])(?:/home/|/Users/|[A-Za-z]:[\\/]+Users[\\/]+)[^\s/\\'\"]+")
URL_LOGIN = re.compile(r"(?<=://)[^\s/]+@")
URL_QUERY = re.compile(r"((?:://|url: /)[^\s?]{0,2000}\?)[^\s'\")]+")
BEARER_TOKEN = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")


def printable(text: str) -> str:
    return CONTROL_CHARACTERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_secrets(text: str) -> str:
    """Without home folders, or the places where a request carries its password."""
    text = BEARER_TOKEN.sub("***", URL_QUERY.sub(r"\1***", URL_LOGIN.sub("***@", text)))
    if (home := Path.home()) != home.parent:
        text = re.sub(rf"(?<![\w.]){re.escape(str(home))}(?![\w.-])", "~", text)
    return HOME_FOLDERS.sub("~", text)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
