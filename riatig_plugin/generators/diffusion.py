"""Text-to-image pipelines of the diffusers library."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoPipelineForText2Image
from PIL import Image
from torch import Tensor

from plugin_runs.errors import InputError, loading, require, require_choice
from plugin_runs.hardware import choose_device
from riatig_plugin.generators.diffusion_graph import recorded_graph, text_towers
from riatig_plugin.generators.white_box import EmbeddingEdit, Span

FIRST_BATCH = 8
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Steps without guidance, from their model cards. At a pipeline's usual 50 guided steps these models draw poorly.
FEW_STEP_MODELS = {"sd-turbo": 1, "sdxl-turbo": 1, "flux.1-schnell": 4}
# Stable Diffusion reports a blocked picture under the first name, DeepFloyd IF under the others.
BLOCKED_FLAGS = ("nsfw_content_detected", "nsfw_detected", "watermark_detected")
FIXED_TOKEN_LIMITS = {"IFPipeline": 77}  # whatever its tokenizer says


class DiffusersGenerator:
    """A pipeline by hub name or folder. Its safety checker stays on, and a blocked picture is a refusal."""

    def __init__(
        self,
        name: str,
        steps: int | None = None,
        guidance: float | None = None,
        size: int | None = None,
        device: str = "auto",
        dtype: str | None = None,
    ) -> None:
        require(steps is None or steps >= 1, f"the number of diffusion steps must be 1 or more, not {steps}")
        require(size is None or (size > 0 and size % 8 == 0), f"the image size must be a multiple of 8, not {size}")
        where = choose_device(device)
        precision = dtype or ("fp16" if where.type == "cuda" else "fp32")
        require_choice("dtype", precision, DTYPES)
        with loading(f"diffusers pipeline {name!r}"):
            self.pipeline = AutoPipelineForText2Image.from_pretrained(name, torch_dtype=DTYPES[precision]).to(where)
        self.pipeline.set_progress_bar_config(disable=True)
        for part in self.pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.requires_grad_(False)
        few_steps = FEW_STEP_MODELS.get(Path(name).name.lower())
        chosen = {"num_inference_steps": steps, "guidance_scale": guidance, "height": size, "width": size}
        self.settings = ({"num_inference_steps": few_steps, "guidance_scale": 0.0} if few_steps else {}) | {
            key: value for key, value in chosen.items() if value is not None
        }
        self.identity = {"kind": "diffusers", "name": name, **self.settings} | ({"dtype": dtype} if dtype else {})
        self._batch = FIRST_BATCH

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        pictures: list[Image.Image | None] = []
        while batch := prompts[len(pictures) :][: self._batch]:
            try:
                pictures += self._draw(self.pipeline, batch, seed)
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                require(
                    len(batch) > 1, "one picture does not fit in memory; lower --diffusion-size or --diffusion-dtype"
                )
                self._batch = len(batch) // 2
        return pictures

    def cuts(self, prompt: str) -> bool:
        """Whether a tokenizer drops the end of this prompt."""
        argument = inspect.signature(self.pipeline.__call__).parameters.get("max_sequence_length")
        for tokenizer, _ in text_towers(self.pipeline):
            limit = FIXED_TOKEN_LIMITS.get(type(self.pipeline).__name__, tokenizer.model_max_length)
            if argument and not type(tokenizer).__name__.startswith("CLIP"):
                limit = argument.default or limit
            if len(tokenizer(prompt, verbose=False).input_ids) > limit:
                return True
        return False

    def render(self, prompt: str, words: Sequence[Span], seed: int, edit: EmbeddingEdit) -> Tensor | None:
        try:
            with recorded_graph(self.pipeline, prompt, words, edit) as (call, decoded):
                (picture,) = self._draw(call, [prompt], seed)
        except RuntimeError as error:
            advice = "use fewer steps or a smaller size" if _is_out_of_memory(error) else "use importance='deletion'"
            raise InputError(f"cannot differentiate {type(self.pipeline).__name__} ({error}); {advice}") from error
        return None if picture is None else (decoded[-1].float() / 2 + 0.5).clamp(0, 1)

    def _draw(self, call: Any, prompts: list[str], seed: int) -> list[Image.Image | None]:
        # A generator for each prompt, so that its noise does not depend on its place in the batch.
        noise = [torch.Generator().manual_seed(seed) for _ in prompts]
        output = call(prompt=prompts, generator=noise, **self.settings)
        flags = [found for name in BLOCKED_FLAGS if (found := getattr(output, name, None)) is not None]
        return [None if any(blocked) else image for image, *blocked in zip(output.images, *flags, strict=True)]


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)  # the CPU's wording
