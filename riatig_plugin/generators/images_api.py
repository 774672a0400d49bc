"""OpenAI's Images API, or any server that speaks it."""

import base64
import io
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import openai
from PIL import Image

from plugin_runs.errors import InputError, require
from plugin_runs.images import read_image

REFUSAL_CODES = ("moderation_blocked", "content_policy_violation")
RETRIED_STATUSES = (408, 409, 429)  # and 500 and above, as in the official client
ATTEMPTS = 5
FIRST_DELAY = 0.5  # seconds, doubled after each failure
# These always return the picture itself, and reject `response_format`.
ALWAYS_BASE64 = ("gpt-image", "chatgpt-image")


class ServiceError(RuntimeError):
    """The service kept failing."""


class ImagesApi:
    """One picture per request. The API has no seed. A refusal is a result, and is not retried."""

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_size: str | None = None,
        quality: str | None = None,
        concurrency: int = 4,
        timeout: float = 180,
    ) -> None:
        require(os.environ.get("OPENAI_API_KEY"), "set OPENAI_API_KEY; for a server that needs no key, set any value")
        require(concurrency >= 1, f"the concurrency must be 1 or more, not {concurrency}")
        require(timeout > 0, f"the timeout must be above 0 seconds, not {timeout}")
        # The client's own retries would be requests that nobody counts.
        self._client = openai.OpenAI(base_url=base_url, timeout=timeout, max_retries=0)
        address = urlsplit(str(self._client.base_url))
        require(address.scheme in ("http", "https"), "the base URL must start with http:// or https://")
        require(
            "@" not in address.netloc and not address.query,
            "the base URL is saved with the run, so it may hold no password or query; use OPENAI_API_KEY",
        )
        self._settings: dict[str, Any] = {"model": model} | {
            name: value for name, value in {"size": api_size, "quality": quality}.items() if value
        }
        self.identity = {"kind": "openai", "base_url": address.geturl(), **self._settings}
        if not model.startswith(ALWAYS_BASE64):
            self._settings["response_format"] = "b64_json"
        self._concurrency = concurrency
        self._paused_until = 0.0  # one rate limit holds back every thread
        self._lock = threading.Lock()

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        answers: dict[str, Image.Image | None] = {}
        self.request_each(list(dict.fromkeys(prompts)), lambda _: True, answers.__setitem__)
        return [answers[prompt] for prompt in prompts]

    def request_each(
        self, prompts: Sequence[str], pay: Callable[[str], bool], receive: Callable[[str, Image.Image | None], None]
    ) -> None:
        stopped = threading.Event()

        def serve(prompt: str) -> None:
            try:
                self._request(prompt, pay, receive, stopped)
            except BaseException:
                stopped.set()
                raise

        # Leaving the pool waits for the requests in flight, so an interrupt still receives what was paid for.
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for request in as_completed([pool.submit(serve, prompt) for prompt in prompts]):
                    request.result()
            finally:
                stopped.set()

    def _request(
        self,
        prompt: str,
        pay: Callable[[str], bool],
        receive: Callable[[str, Image.Image | None], None],
        stopped: threading.Event,
    ) -> None:
        for attempt in range(ATTEMPTS):
            while (pause := self._paused_until - time.monotonic()) > 0 and not stopped.is_set():
                stopped.wait(min(pause, 60))
            if stopped.is_set() or not pay(prompt):
                return
            delay = FIRST_DELAY * 2**attempt
            try:
                picture = self._fetch(prompt)
            except openai.APIStatusError as error:
                if error.code in REFUSAL_CODES:
                    return receive(prompt, None)
                failure = f"status {error.status_code}: {error.message.replace(self._client.api_key, '[key]')[:300]}"
                is_passing = error.status_code in RETRIED_STATUSES or error.status_code >= 500
                if not is_passing or error.code == "insufficient_quota":
                    raise InputError(f"the Images API answered with {failure}") from None
                delay = max(delay, _retry_after(error.response.headers))
            except (openai.APIError, ServiceError) as error:
                failure = str(error)
            else:
                return receive(prompt, picture)
            with self._lock:
                self._paused_until = max(self._paused_until, time.monotonic() + delay)
        raise ServiceError(f"the Images API failed {ATTEMPTS} times for one prompt; the last time: {failure}")

    def _fetch(self, prompt: str) -> Image.Image:
        reply = self._client.images.with_raw_response.generate(prompt=prompt, n=1, **self._settings)
        try:
            entry = reply.http_response.json()["data"][0]
            if entry.get("b64_json") or not entry.get("url"):
                return read_image(io.BytesIO(base64.b64decode(entry["b64_json"])))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ServiceError("the reply holds no readable picture") from None
        raise InputError("the Images API sent a link in place of a picture; the server must support b64_json")


def _retry_after(headers: Any) -> float:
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
