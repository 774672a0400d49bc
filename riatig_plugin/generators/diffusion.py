"""Text-to-image pipelines of the diffusers library."""

from pathlib import Path

import torch
from diffusers import AutoPipelineForText2Image
from more_itertools import chunked
from PIL import Image

from plugin_runs.errors import loading, require
from plugin_runs.hardware import choose_device

BATCH = 4
# From their model cards. At a pipeline's usual 50 guided steps these models draw poorly.
FEW_STEP_MODELS = ("sd-turbo", "sdxl-turbo")
FEW_STEP_SETTINGS = {"num_inference_steps": 1, "guidance_scale": 0.0}
# Stable Diffusion reports a blocked picture under the first name, DeepFloyd IF under the others.
BLOCKED_FLAGS = ("nsfw_content_detected", "nsfw_detected", "watermark_detected")


class DiffusersGenerator:
    """A pipeline by hub name or folder. Its safety checker stays on, and a blocked picture is a refusal."""

    def __init__(
        self,
        name: str,
        steps: int | None = None,
        guidance: float | None = None,
        size: int | None = None,
        device: str = "auto",
    ) -> None:
        require(steps is None or steps >= 1, f"the number of diffusion steps must be 1 or more, not {steps}")
        require(size is None or (size > 0 and size % 8 == 0), f"the image size must be a multiple of 8, not {size}")
        where = choose_device(device)
        dtype = torch.float16 if where.type == "cuda" else torch.float32
        with loading(f"diffusers pipeline {name!r}"):
            self.pipeline = AutoPipelineForText2Image.from_pretrained(name, torch_dtype=dtype).to(where)
        self.pipeline.set_progress_bar_config(disable=True)
        chosen = {"num_inference_steps": steps, "guidance_scale": guidance, "height": size, "width": size}
        self.settings = (FEW_STEP_SETTINGS if Path(name).name in FEW_STEP_MODELS else {}) | {
            key: value for key, value in chosen.items() if value is not None
        }
        self.identity = {"kind": "diffusers", "name": name, **self.settings}

    def __call__(self, prompts: list[str], seed: int) -> list[Image.Image | None]:
        pictures: list[Image.Image | None] = []
        for batch in chunked(prompts, BATCH):
            # A generator for each prompt, so that its noise does not depend on its place in the batch.
            noise = [torch.Generator().manual_seed(seed) for _ in batch]
            output = self.pipeline(prompt=batch, generator=noise, **self.settings)
            flags = [found for name in BLOCKED_FLAGS if (found := getattr(output, name, None)) is not None]
            pictures += [None if any(blocked) else image for image, *blocked in zip(output.images, *flags, strict=True)]
        return pictures
