"""Run a diffusers pipeline's own code, safety checker included, with autograd recording it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from riatig_plugin.generators.white_box import EmbeddingEdit, Span


def text_towers(pipeline: Any) -> list[tuple[Any, Any]]:
    """Each tokenizer, with its text encoder."""
    parts = pipeline.components
    pairs = [
        (part, parts.get(name.replace("tokenizer", "text_encoder")))
        for name, part in parts.items()
        if "tokenizer" in name
    ]
    return [(tokenizer, encoder) for tokenizer, encoder in pairs if tokenizer is not None and encoder is not None]


@contextmanager
def recorded_graph(
    pipeline: Any, prompt: str, words: Sequence[Span], edit: EmbeddingEdit
) -> Iterator[tuple[Callable[..., Any], list[Tensor]]]:
    """Yields the pipeline's call, and a list that receives its picture in [-1, 1], with the graph.

    The pipeline goes on with a detached copy, which it can convert to NumPy for its checker.
    """
    decoded: list[Tensor] = []
    with ExitStack() as undo:

        def divert(owner: Any, name: str, is_picture: Callable[..., bool]) -> None:
            original = getattr(owner, name)

            @wraps(original)  # pipelines read a scheduler's signature
            def diverted(*args: Any, **kwargs: Any) -> Any:
                output = original(*args, **kwargs)
                if not is_picture(*args):
                    return output
                decoded.append(output[0])
                return (output[0].detach(),) if isinstance(output, tuple) else type(output)(output[0].detach())

            undo.enter_context(patch.object(owner, name, diverted))

        # SDXL casts its VAE to fp32 and back. The backward pass needs the weights as they were when they were used.
        undo.enter_context(saved_tensors_hooks(Tensor.detach, lambda saved: saved))
        if pipeline.components.get("vae") is not None:
            divert(pipeline.vae, "decode", lambda *_: True)
        else:  # it diffuses the pixels themselves
            divert(pipeline.scheduler, "step", lambda _, time, *rest: time == pipeline.scheduler.timesteps[-1])
        for tokenizer, encoder in text_towers(pipeline):
            hook = _PromptHook(tokenizer, prompt, words, edit)
            undo.enter_context(encoder.get_input_embeddings().register_forward_hook(hook))
        if hasattr(pipeline, "encode_prompt"):
            undo.enter_context(patch.object(pipeline, "encode_prompt", _with_gradients(pipeline, "encode_prompt")))
        yield _with_gradients(pipeline, "__call__"), decoded


def _with_gradients(pipeline: Any, method: str) -> Callable[..., Any]:
    """The method without its `torch.no_grad` decorator."""
    return partial(inspect.unwrap(getattr(type(pipeline), method)), pipeline)


class _PromptHook:
    """Edits an embedding table's first output. Later ones belong to the negative prompt."""

    def __init__(self, tokenizer: Any, prompt: str, words: Sequence[Span], edit: EmbeddingEdit) -> None:
        self._tokenizer, self._prompt, self._words, self._edit = tokenizer, prompt, words, edit
        self._is_done = False

    def __call__(self, _: nn.Module, inputs: tuple[Tensor, ...], embeddings: Tensor) -> Tensor:
        if self._is_done:
            return embeddings
        self._is_done = True
        return self._edit(embeddings, self._positions(inputs[0][0].tolist()))

    def _positions(self, seen: list[int]) -> list[list[int]]:
        """Slow tokenizers give no offsets, so a word's tokens are those that it adds to the text before it."""
        for text in (self._prompt, self._prompt.lower()):  # some pipelines lower the case first
            tokens = self._encode(text)
            for start in range(len(seen)):
                shown = seen[start : len(seen) - 1][: len(tokens)]  # the last place always ends the text
                if shown and shown == tokens[: len(shown)] and (len(shown) == len(tokens) or start <= 1):
                    bounds = [[len(self._encode(text[:edge].rstrip())) for edge in word] for word in self._words]
                    return [list(range(start + first, start + min(end, len(shown)))) for first, end in bounds]
        raise RuntimeError("its text encoder does not receive the prompt's own tokens")

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids
