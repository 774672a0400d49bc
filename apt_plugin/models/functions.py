"""A plain function of pictures as a classifier. It may return labels only, and fail now and then."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral
from time import sleep
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from apt_plugin.data.classes import index_of_name
from apt_plugin.data.pictures import to_pictures
from apt_plugin.models.hints import Hints
from plugin_runs.errors import ExampleError, InputError

PictureFunction = Callable[[list[Image.Image]], Any]
PAUSES = (0.1, 0.5, 2, 8)  # seconds before each further try
LONGEST_PAUSE = 300


def takes_pictures(found: object) -> bool:
    """A function without parameters builds a module."""
    if not callable(found) or isinstance(found, nn.Module | torch.export.ExportedProgram):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        return True
    return False


class FunctionModel(nn.Module):
    """A label becomes a score of 1 for that class."""

    def __init__(self, function: PictureFunction, hints: Hints) -> None:
        super().__init__()
        self.held = (function,)  # in a tuple, so that its identity is walked
        self._hints = hints

    def forward(self, images: Tensor) -> Tensor:
        answers = self._ask(to_pictures(images))
        answers = answers.tolist() if isinstance(answers, Tensor | np.ndarray) else answers
        if not isinstance(answers, list | tuple) or len(answers) != len(images):
            raise ExampleError(
                f"the function must return one answer for each of {len(images)} pictures: {answers!r:.80}"
            )
        return torch.stack([self._scores(answer) for answer in answers]).to(images.device)

    def _ask(self, pictures: list[Image.Image]) -> Any:
        for pause in PAUSES:
            try:
                return self.held[0](pictures)
            except Exception as error:
                sleep(max(pause, _retry_after(error)))
        return self.held[0](pictures)

    def _scores(self, answer: Any) -> Tensor:
        classes = self._hints.classes
        if isinstance(answer, str | Integral | np.bool_):
            index = self._index(answer) if isinstance(answer, str) else int(answer)
            if not 0 <= index < classes:
                raise ExampleError(f"the function returned class {index}, but we know of {classes}; {_ADVICE}")
            return F.one_hot(torch.tensor(index), classes).float()
        if answer is None or isinstance(answer, Mapping):
            raise ExampleError(f"the function must return a name, an index or a row of scores, not {answer!r:.80}")
        return torch.as_tensor(answer, dtype=torch.float32).flatten()

    def _index(self, name: str) -> int:
        try:
            return index_of_name(name, self._hints.class_names, self._hints.classes)
        except InputError as error:
            raise ExampleError(f"the function returned {name!r:.80}, but {error}; {_ADVICE}") from None


_ADVICE = "list all of the model's classes with --classes"


def _retry_after(error: Exception) -> float:
    """The seconds that an HTTP error of urllib, requests or httpx asks us to wait. A longer wait ends the tries."""
    headers = getattr(getattr(error, "response", error), "headers", None)
    seconds = str(headers.get("Retry-After", "")) if headers else ""
    if seconds and not (seconds.isdecimal() and int(seconds) <= LONGEST_PAUSE):
        raise InputError(
            f"the service asks us to wait (Retry-After: {seconds:.40}); repeat the command then"
        ) from error
    return int(seconds or 0)
