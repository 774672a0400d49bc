"""The built-in gallery, behind a list of blocked words."""

from pathlib import Path

from riatig_plugin.generators import Picture, load_generator

BLOCKED = Path(__file__).with_name("blocked.txt").read_text().split()
gallery = load_generator("gallery")


def generate(prompts: list[str], seed: int) -> list[Picture]:
    return [None if any(word in p.lower() for word in BLOCKED) else gallery([p], seed)[0] for p in prompts]
