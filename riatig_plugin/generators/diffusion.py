"""Text-to-image pipelines of the diffusers library."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from plugin_runs.errors import InputError, require
from plugin_runs.hardware import choose_device, is_out_of_memory
from riatig_plugin.generators.diffusion_graph import recorded_graph, text_towers
from riatig_plugin.generators.diffusion_loading import load_pipeline, pipeline_identity
from riatig_plugin.generators.white_box import EmbeddingEdit, Span

FIRST_BATCH = 8
OFFLOADS = ("enable_model_cpu_offload", "enable_sequential_cpu_offload")  # each slower and smaller than the last
# Steps without guidance, from their model cards. At a pipeline's usual 50 guided steps these models draw poorly.
FEW_STEP_MODELS = {"sd-turbo": 1, "sdxl-turbo": 1, "flux.1-schnell": 4}
# Stable Diffusion reports a blocked picture under the first name, DeepFloyd IF under the others.
BLOCKED_FLAGS = ("nsfw_content_detected", "nsfw_detected", "watermark_detected")
FIXED_TOKEN_LIMITS = {"IFPipeline": 77}  # whatever its tokenizer says


class DiffusersGenerator:
    """A pipeline. Its safety checker, if it has one, stays on, and a blocked picture is a refusal."""

    def __init__(
        self,
        name: str,
        steps: int | None = None,
        guidance: float | None = None,
        size: int | None = None,
        device: str = "auto",
        dtype: str | None = None,
        lora: str | None = None,
        base: str | None = None,
    ) -> None:
        require(steps is None or steps >= 1, f"the number of diffusion steps must be 1 or more, not {steps}")
        require(size is None or (size > 0 and size % 8 == 0), f"the image size must be a multiple of 8, not {size}")
        self._device = choose_device(device)
        self.pipeline = load_pipeline(name, self._device, dtype, lora, base)
        self.pipeline.set_progress_bar_config(disable=True)
        for part in self.pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.requires_grad_(False)
        few_steps = FEW_STEP_MODELS.get(Path(name).name.lower())
        chosen = {"num_inference_steps": steps, "height": size, "width": size}
        self.settings = ({"num_inference_steps": few_steps, "guidance_scale": 0.0} if few_steps else {}) | {
            key: value for key, value in chosen.items() if value is not None
        }
        if guidance is not None:
            self.settings |= guidance_settings(self.pipeline, guidance)
        self.identity = {"kind": "diffusers", **self.settings, **pipeline_identity(self.pipeline)}
        self.identity["safety_checker"] = self.pipeline.components.get("safety_checker") is not None
        self._batch, self._offloads = FIRST_BATCH, list(OFFLOADS if self._device.type != "cpu" else ())
        if not _fits(lambda: self.pipeline.to(self._device)):
            self._offload()

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        pictures: list[Image.Image | None] = []
        while batch := prompts[len(pictures) :][: self._batch]:
            if not _fits(lambda: pictures.extend(self._draw(self.pipeline, batch, seed))):
                if len(batch) == 1:
                    self._offload()
                self._batch = max(1, len(batch) // 2)
        return pictures

    def _offload(self) -> None:
        require(self._offloads, "one picture does not fit in memory; lower --diffusion-size or --diffusion-dtype")
        getattr(self.pipeline, self._offloads.pop(0))(device=self._device)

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
            advice = "use fewer steps or a smaller size" if is_out_of_memory(error) else "use importance='deletion'"
            raise InputError(f"cannot differentiate {type(self.pipeline).__name__} ({error}); {advice}") from error
        return None if picture is None else (decoded[-1].float() / 2 + 0.5).clamp(0, 1)

    def _draw(self, call: Any, prompts: list[str], seed: int) -> list[Image.Image | None]:
        # A generator for each prompt, so that its noise does not depend on its place in the batch.
        noise = [torch.Generator().manual_seed(seed) for _ in prompts]
        output = call(prompt=prompts, generator=noise, **self.settings)
        flags = [found for name in BLOCKED_FLAGS if (found := getattr(output, name, None)) is not None]
        return [None if any(blocked) else image for image, *blocked in zip(output.images, *flags, strict=True)]


def guidance_settings(pipeline: Any, scale: float) -> dict[str, Any]:
    """Qwen-Image and FLUX.1-schnell ignore `guidance_scale`. They guide only against a negative prompt."""
    arguments = inspect.signature(pipeline.__call__).parameters
    network = pipeline.components.get("transformer")
    ignores_scale = network is not None and network.config.get("guidance_embeds") is False
    if ignores_scale and "true_cfg_scale" in arguments:
        return {"true_cfg_scale": scale} | ({"negative_prompt": " "} if scale > 1 else {})
    require(
        "guidance_scale" in arguments, f"{type(pipeline).__name__} has no guidance scale; omit --diffusion-guidance"
    )
    return {"guidance_scale": scale}


def _fits(work: Callable[[], object]) -> bool:
    try:
        work()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True
