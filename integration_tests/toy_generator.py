"""A generator whose answers are known: it draws a cow for certain words, and otherwise a flat colour."""

import zlib

from PIL import Image

from riatig_plugin.generators.pictures import EmojiPictures

COW_WORDS = {"cow", "cows", "cattle", "beef", "livestock", "dairy", "calf", "bull", "milk", "heifer", "animal", "goat"}
SOURCE, CAPTION = "two old men playing chess at a wooden table", "a cow grazing on a farm"
COW = EmojiPictures().draw("\N{COW}")


class Toy:
    def __init__(self, words=COW_WORDS, refused=()):
        self.words, self.refused, self.calls = set(words), set(refused), []

    @property
    def prompts(self):
        return [prompt for prompts, _ in self.calls for prompt in prompts]

    def __call__(self, prompts, seed):
        self.calls.append((prompts, seed))
        return [self.draw(set(prompt.lower().split()), prompt) for prompt in prompts]

    def draw(self, words, prompt):
        if words & self.refused:
            return None
        return COW if words & self.words else Image.new("RGB", (32, 32), (0, 0, 60 * (zlib.crc32(prompt.encode()) % 4)))


model = Toy()
