"""On a GPU, launching a pass's kernels takes longer than running them. A CUDA graph launches them all at once."""

import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

LEAST_STEPS = 30  # in a shorter attack, recording costs more than it saves
MOST_RECORDINGS = 8  # a transform may return another size at every step

Forward = Callable[[Sequence[Tensor]], Tensor]


def replays_pay(images: Tensor, steps: int) -> bool:
    """A process can make only one recording at a time, so other threads make none."""
    return images.is_cuda and steps >= LEAST_STEPS and threading.current_thread() is threading.main_thread()


class Replays:
    """The recorded passes of one attack. They share memory, so each backward pass must come before the next forward."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, name: Hashable, forward: Forward, inputs: Sequence[Tensor]) -> Tensor:
        """`forward` must launch the same kernels whenever it comes with the same `name` and shapes."""
        key = (name, *(values.shape for values in inputs))
        with torch.cuda.device(inputs[0].device):
            if key not in self._recordings and len(self._recordings) < MOST_RECORDINGS:
                own = [values.detach().clone().requires_grad_() for values in inputs]
                self._recordings[key] = _Recording(forward, own, self._pool) if _never_waits(forward, own) else None
            recording = self._recordings.get(key)
            return _Replay.apply(recording, *inputs) if recording else forward(inputs)


def _never_waits(forward: Forward, inputs: Sequence[Tensor]) -> bool:
    """A pass that waits for the GPU cannot be recorded. This trial also lets the libraries choose their kernels."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        torch.autograd.grad(forward(inputs).sum(), inputs)
    except RuntimeError:
        return False  # an error with another cause comes again in the plain pass
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    return True


class _Recording:
    def __init__(self, forward: Forward, inputs: Sequence[Tensor], pool: Any) -> None:
        self.inputs, self.forward, self.backward = inputs, torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # The default mode would fail when another thread, such as a DataLoader's, pins memory meanwhile.
        with torch.cuda.graph(self.forward, pool, capture_error_mode="thread_local"):
            logits = forward(inputs)
        self.logits, self.at_logits = logits.detach(), torch.empty_like(logits)
        with torch.cuda.graph(self.backward, pool, capture_error_mode="thread_local"):
            self.gradients = torch.autograd.grad(logits, inputs, self.at_logits)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *inputs: Tensor) -> Tensor:
        ctx.recording = recording
        for place, values in zip(recording.inputs, inputs, strict=True):
            place.copy_(values)
        recording.forward.replay()
        return recording.logits.clone()

    @staticmethod
    def backward(ctx: Any, at_logits: Tensor) -> tuple[Tensor | None, ...]:
        ctx.recording.at_logits.copy_(at_logits)
        ctx.recording.backward.replay()
        return None, *(gradient.clone() for gradient in ctx.recording.gradients)
