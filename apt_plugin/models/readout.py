"""Logits, from whatever a model returns."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from plugin_runs.errors import ExampleError

SQUASHES = ("_softmax", "softmax", "_log_softmax", "log_softmax", "sigmoid")
SCORE_KEYS = ("logits", "out", "output", "scores", "probs", "probabilities")
SUM_TOLERANCE = 0.02  # bf16's
SMALLEST_PROBABILITY = 1e-30

Forward = Callable[[Tensor], Any]


class Readout:
    """Reads one model. Its first answer shows whether it ends in a softmax, whose gradient vanishes with confidence."""

    def __init__(self) -> None:
        self._read: Callable[[Forward, Tensor], Tensor] | None = None

    def __call__(self, forward: Forward, inputs: Tensor) -> Tensor:
        if self._read is None:
            scores = _scores(forward, inputs)
            self._read = _choose_reading(forward, inputs, scores)
            logits = scores if self._read is _scores else self._read(forward, inputs)
        else:
            logits = self._read(forward, inputs)
        # One logit is that of class 1 against class 0. Each needs a share, or it would have no gradient.
        return torch.cat([-logits, logits], 1) / 2 if logits.shape[1] == 1 else logits


def _choose_reading(forward: Forward, inputs: Tensor, scores: Tensor) -> Callable[[Forward, Tensor], Tensor]:
    def sum_to_one(shares: Tensor) -> bool:
        return shares.shape[1] > 1 and bool(((shares.sum(1) - 1).abs() < SUM_TOLERANCE).all())

    are_shares, are_logs = bool(((scores >= 0) & (scores <= 1)).all()), sum_to_one(scores.exp())
    if not (are_shares or are_logs):
        return _scores
    with _LastSquash() as last:
        scores = _scores(forward, inputs)
    if last.output is not None and torch.equal(last.output.flatten().to(scores), scores.flatten()):
        return _before_squash
    return _centred_logarithms if are_shares and sum_to_one(scores) else _scores


def _scores(forward: Forward, inputs: Tensor) -> Tensor:
    scores = output = forward(inputs)
    if isinstance(output, Mapping):
        keys = [key for key in SCORE_KEYS if key in output] or list(output)
        scores = output[keys[0]] if len(keys) == 1 or keys[0] in SCORE_KEYS else None
    elif isinstance(output, tuple | list):
        scores = getattr(output, "logits", output[0])
    if isinstance(scores, Tensor):
        is_squeezed = scores.ndim < 2 and len(inputs) in (1, scores.numel())
        if is_squeezed or (scores.ndim >= 2 and len(scores) == len(inputs) and scores.shape[2:].numel() == 1):
            return scores.reshape(len(inputs), -1).to(torch.promote_types(scores.dtype, torch.float32))
    found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(output).__name__}"
    raise ExampleError(
        f"the model returned {found} for {len(inputs)} images; it must return scores of shape (N, classes), "
        "alone, first in a tuple, or under the key 'logits'"
    )


def _before_squash(forward: Forward, inputs: Tensor) -> Tensor:
    with _LastSquash() as last:
        forward(inputs)
    return _scores(lambda _: last.input, inputs)


def _centred_logarithms(forward: Forward, inputs: Tensor) -> Tensor:
    """For probabilities that no single operation made. These are the logits, less their mean."""
    logarithms = _scores(forward, inputs).clamp(min=SMALLEST_PROBABILITY).log()
    return logarithms - logarithms.mean(1, keepdim=True)


class _LastSquash(TorchDispatchMode):
    """Unlike a hook, this also sees functions and exported models."""

    input: Tensor | None = None
    output: Tensor | None = None

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operation(*args, **(kwargs or {}))
        if operation.overloadpacket.__name__ in SQUASHES:
            self.input, self.output = args[0], output
        return output
