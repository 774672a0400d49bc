"""Your own HTTP endpoint, for `apt-attack audit --model python:recipes/http_classifier.py:classify`.

It posts one PNG to the address in CLASSIFIER_URL, and expects JSON such as {"label": "cat"}. The audit tries again
after an error, and waits as long as a Retry-After header asks.
"""

import io
import json
import os
from urllib.request import Request, urlopen

from PIL import Image


def classify(pictures: list[Image.Image]) -> list[str]:
    return [ask(picture) for picture in pictures]


def ask(picture: Image.Image) -> str:
    body = io.BytesIO()
    picture.save(body, "PNG")  # JPEG would be an input filter, which your real traffic may not pass through
    request = Request(os.environ["CLASSIFIER_URL"], body.getvalue(), {"Content-Type": "image/png"})
    with urlopen(request, timeout=60) as reply:
        return json.load(reply)["label"]
