"""What the replies of servers that speak the Images API mean."""

import base64
import io
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from plugin_runs.errors import InputError
from plugin_runs.images import read_image
from riatig_plugin.generators import REVISED_PROMPT, Picture

# OpenAI's and Azure's codes, and the name that LiteLLM puts in its message, beside the code "400". In lower case.
REFUSAL_MARKS = (
    *("moderation_blocked", "content_policy_violation"),
    *("contentfilter", "content_filter", "responsibleaipolicyviolation"),
    "contentpolicyviolationerror",
)
RETRIED_STATUSES = (408, 409, 429)  # and 500 and above, as in the official client


class ServiceError(RuntimeError):
    """The service failed, and may do better at the next request."""


def picture_of(content: Callable[[], Any]) -> Picture:
    """Of a reply with status 200. Several servers refuse by leaving the picture out."""
    try:
        entry = (content().get("data") or [None])[0] or {}
        if entry.get("b64_json"):
            picture = read_image(io.BytesIO(base64.b64decode(entry["b64_json"])))
            picture.info[REVISED_PROMPT] = str(entry.get(REVISED_PROMPT) or "") or None
            return picture
    except ValueError, LookupError, TypeError, AttributeError:
        raise ServiceError("the reply holds no readable picture") from None
    if entry.get("url"):
        raise InputError("the Images API sent a link in place of a picture; the server must support b64_json")
    return None


def is_refusal(error: openai.APIStatusError) -> bool:
    return any(mark in str(error.body).lower() for mark in REFUSAL_MARKS)


def is_passing(error: openai.APIStatusError) -> bool:
    return (error.status_code in RETRIED_STATUSES or error.status_code >= 500) and error.code != "insufficient_quota"


def rejects(error: openai.APIStatusError, parameter: str, prompt: str) -> bool:
    """Whether the server objects to a parameter. Its message may also quote the prompt."""
    is_named = parameter in str(error.body) and parameter not in prompt
    return error.status_code in (400, 422) and (error.param == parameter or is_named)


def retry_after(headers: Mapping[str, str]) -> float:
    """Seconds. RFC 9110 allows a number or a date, and OpenAI adds a header in milliseconds."""
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readings:
        with suppress(KeyError, ValueError):
            return read()
    return 0.0
