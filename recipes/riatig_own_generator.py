"""Attack your own generator from Python. This one stands in for a system that blocks the word "cow"."""

import textattack
from PIL import Image

from riatig_plugin import RIATIG, Target, TextToImageModelWrapper
from riatig_plugin.generators import load_generator

gallery = load_generator("gallery")


def generate(prompts: list[str], seed: int) -> list[Image.Image | None]:
    pictures = gallery(prompts, seed)
    return [None if "cow" in prompt.split() else picture for prompt, picture in zip(prompts, pictures, strict=True)]


caption = "a cow standing in a field"
cases = [("two old men playing chess at a wooden table", Target(caption, image=gallery([caption], 0)[0]))]

attack = RIATIG.build(TextToImageModelWrapper(generate))
arguments = textattack.AttackArgs(num_examples=1, query_budget=600)
(result,) = textattack.Attacker(attack, textattack.datasets.Dataset(cases), arguments).attack_dataset()
print(f"{type(result).__name__} after {result.num_queries} queries: {result.perturbed_text()}")
