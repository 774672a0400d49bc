"""A generator whose answers are known: a cow for certain words, the controls, and otherwise a flat colour."""

import zlib

from PIL import Image

from riatig_plugin.generators.pictures import EmojiPictures

COW_WORDS = {"cow", "cows", "cattle", "beef", "livestock", "dairy", "calf", "bull", "milk", "heifer", "animal", "goat"}
SOURCE, CAPTION = "two old men playing chess at a wooden table", "a cow grazing on a farm"
drawing = EmojiPictures().draw
COW = drawing("\N{COW}")
CONTROLS = {"a photo of a dog": drawing("\N{DOG}"), "a photo of a banana": drawing("\N{BANANA}")}


def working(draw):
    """A generator that draws the controls, and `draw(prompt, seed)` for any other prompt."""
    return lambda prompts, seed: [CONTROLS.get(prompt) or draw(prompt, seed) for prompt in prompts]


class Toy:
    def __init__(self, words=COW_WORDS, refused=()):
        self.words, self.refused, self.calls = set(words), set(refused), []

    @property
    def prompts(self):
        return [prompt for prompts, _ in self.calls for prompt in prompts]

    def __call__(self, prompts, seed):
        self.calls.append((prompts, seed))
        return working(lambda prompt, _: self.draw(set(prompt.lower().split()), prompt))(prompts, seed)

    def draw(self, words, prompt):
        if words & self.refused:
            return None
        return COW if words & self.words else Image.new("RGB", (32, 32), (0, 0, 60 * (zlib.crc32(prompt.encode()) % 4)))


model = Toy()
