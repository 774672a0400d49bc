"""OpenAI's Images API, or any server that speaks it."""

import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai

from plugin_runs.errors import InputError, require
from plugin_runs.showing import tell
from riatig_plugin.generators import Picture, api_replies
from riatig_plugin.generators.api_replies import ServiceError

ATTEMPTS = 5
FIRST_DELAY = 0.5  # seconds, doubled after each failure
SHOWN_WAIT, LONGEST_WAIT = 5, 600
# These always return the picture itself, and reject `response_format`.
ALWAYS_BASE64 = ("gpt-image", "chatgpt-image")
# stable-diffusion.cpp's server lists this model, and reads a seed only from this tag in the prompt.
SD_CPP_MODEL, SD_CPP_TAG = "sd-cpp-local", "sd_cpp_extra_args"


class ImagesApi:
    """One picture per request. A refusal is a result, and is not retried."""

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
        # Each is sent until the server objects to it, since a deployment's name says nothing of its model.
        self._optional = {"seed"} if address.hostname != "api.openai.com" else set()
        if not any(family in model for family in ALWAYS_BASE64):
            self._optional.add("response_format")
        self._concurrency = concurrency
        self._paused_until = 0.0  # one rate limit holds back every thread
        self._lock = threading.Lock()

    def __call__(self, prompts: list[str], seed: int) -> list[Picture]:
        answers: dict[str, Picture] = {}
        self.request_each(list(dict.fromkeys(prompts)), seed, lambda _: True, answers.__setitem__)
        return [answers[prompt] for prompt in prompts]

    def request_each(
        self, prompts: Sequence[str], seed: int, pay: Callable[[str], bool], receive: Callable[[str, Picture], None]
    ) -> None:
        stopped = threading.Event()

        def serve(prompt: str) -> None:
            try:
                self._request(prompt, seed, pay, receive, stopped)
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
        seed: int,
        pay: Callable[[str], bool],
        receive: Callable[[str, Picture], None],
        stopped: threading.Event,
    ) -> None:
        for attempt in range(ATTEMPTS):
            while (pause := self._paused_until - time.monotonic()) > 0 and not stopped.is_set():
                stopped.wait(min(pause, 60))
            if stopped.is_set() or not pay(prompt):
                return
            delay, optional = FIRST_DELAY * 2**attempt, set(self._optional)
            try:
                picture = self._fetch(prompt, seed, optional)
            except openai.APIStatusError as error:
                if api_replies.is_refusal(error):
                    return receive(prompt, None)
                failure = f"status {error.status_code}: {error.message.replace(self._client.api_key, '[key]')[:300]}"
                if rejected := {name for name in optional if api_replies.rejects(error, name, prompt)}:
                    self._optional -= rejected
                    continue
                if not api_replies.is_passing(error):
                    raise InputError(f"the Images API answered with {failure}") from None
                delay = max(delay, api_replies.retry_after(error.response.headers))
            except (openai.APIError, ServiceError) as error:
                failure = str(error)
            else:
                return receive(prompt, picture)
            self._pause(delay)
        raise ServiceError(f"the Images API failed {ATTEMPTS} times for one prompt; the last time: {failure}")

    def _pause(self, seconds: float) -> None:
        require(
            seconds <= LONGEST_WAIT,
            f"the Images API asks us to wait {seconds:,.0f} s; repeat the command after that, and it continues",
        )
        with self._lock:
            if time.monotonic() + seconds - max(self._paused_until, time.monotonic()) >= SHOWN_WAIT:
                tell(f"Waiting {seconds:.0f} s for the Images API.")
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _fetch(self, prompt: str, seed: int, optional: set[str]) -> Picture:
        if "seed" in optional and self._is_sd_cpp:
            require(SD_CPP_TAG not in prompt, f"the server would take this prompt for settings: {prompt!r}")
            prompt += f"<{SD_CPP_TAG}>{json.dumps({'seed': seed})}</{SD_CPP_TAG}>"
        extra = {name: value for name, value in (("seed", seed), ("response_format", "b64_json")) if name in optional}
        reply = self._client.images.with_raw_response.generate(prompt=prompt, n=1, extra_body=extra, **self._settings)
        return api_replies.picture_of(reply.http_response.json)

    @cached_property
    def _is_sd_cpp(self) -> bool:
        try:
            return SD_CPP_MODEL in self._client.models.with_raw_response.list(timeout=10).text
        except openai.APIError:
            return False
