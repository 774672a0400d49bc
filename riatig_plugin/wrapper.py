"""A generator as a TextAttack model."""

from collections.abc import Sequence
from typing import Any

from PIL import Image
from textattack.models.wrappers import ModelWrapper

from plugin_runs.errors import require
from riatig_plugin.generators import Generator, draw_checked, load_generator


class TextToImageModelWrapper(ModelWrapper):
    """Wraps `fn(prompts, seed)`, or a spec such as `gallery` or `diffusers:ID` with its options."""

    def __init__(self, generator: Generator | str, **options: Any) -> None:
        if isinstance(generator, str):
            generator = load_generator(generator, **options)
        else:
            require(not options, f"{', '.join(options)} can only be given with a generator spec")
        if isinstance(generator, TextToImageModelWrapper):
            generator = generator.model
        require(
            callable(generator) and not isinstance(generator, ModelWrapper),
            f"the generator must be a function of (prompts, seed), not a {type(generator).__name__}",
        )
        self._held = (generator,)  # TextAttack moves any module that it finds in an attribute to its own device

    @property
    def model(self) -> Generator:
        return self._held[0]

    def __call__(self, prompts: Sequence[str], seed: int = 0) -> list[Image.Image | None]:
        return draw_checked(self.model, prompts, seed)
