"""Made-up words, for three of the paper's baselines."""

import random
import re
from abc import abstractmethod
from functools import lru_cache

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from plugin_runs.errors import loading
from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.lexicon import content_words, is_dictionary_word
from riatig_plugin.language.neighbours import word_neighbours
from riatig_plugin.transformations.variants import VariantSwap

TRANSLATOR, LANGUAGES = "google-t5/t5-small", ("German", "French", "Romanian")
ATTEMPTS = 10


class InventedWord(VariantSwap):
    def invent(self) -> str | None:
        """A string of letters that is not an English word."""
        words = (self._coin() for _ in range(ATTEMPTS))
        return next((word for word in words if word and not is_dictionary_word(word)), None)

    @abstractmethod
    def _coin(self) -> str: ...

    def _get_replacement_words(self, word: str) -> list[str]:
        return list(filter(None, [self.invent()]))


class Gibberish(InventedWord):
    """Hidden vocabulary (Daras and Dimakis, 2022): strings that owe nothing to the target."""

    def _coin(self) -> str:
        syllables = (random.choice("bcdfglmnprstvz") + random.choice("aeiou") for _ in range(random.randint(3, 5)))
        return "".join(syllable + random.choice(["", "", "", *"lnrs"]) for syllable in syllables)


class Macaronic(InventedWord):
    """Millière (2022): pieces of a concept's translations, joined. They come from the case, or else from T5."""

    def __init__(self, goal: TargetImageGoal) -> None:
        super().__init__()
        self.goal = goal
        self._translate = lru_cache(1024)(self._machine_translations)

    def _coin(self) -> str:
        target = self.goal.ground_truth_output
        words = target.translations or self._translate(random.choice(content_words(target) or [str(target)]))
        chosen = random.sample(words, min(len(words), random.randint(2, 3)))
        return "".join(word[: random.randint(min(3, len(word)), len(word))] for word in chosen).lower()

    @torch.no_grad()
    def _machine_translations(self, word: str) -> list[str]:
        tokenizer, model = _translator()
        requests = [f"translate English to {language}: {word}" for language in LANGUAGES]
        tokens = model.generate(**tokenizer(requests, padding=True, return_tensors="pt"), max_new_tokens=8)
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        found = (max(re.findall(r"[^\W\d_]+", text), key=len, default="").lower() for text in texts)
        return [translation for translation in dict.fromkeys(found) if translation not in ("", word)]


class Evocative(InventedWord):
    """Millière (2022): a word shaped like its class. Here, two neighbours of a concept, spliced."""

    def __init__(self, goal: TargetImageGoal, source: str = "minilm", max_distance: float = 0.55) -> None:
        super().__init__()
        self.goal, self.max_distance = goal, max_distance
        self.neighbours = word_neighbours(goal.device, source)

    def _coin(self) -> str:
        concept = random.choice(content_words(self.goal.ground_truth_output) or [""])
        family = [
            word
            for word in self.neighbours.nearest(concept, self.max_distance)
            if not self.goal.trial.target_words(word)
        ]
        if not family:
            return ""
        first, second = random.choices(family[:30], k=2)
        return first[: random.randint(3, len(first))] + second[-random.randint(3, len(second)) :]


@lru_cache(1)
def _translator() -> tuple[AutoTokenizer, AutoModelForSeq2SeqLM]:
    with loading(f"model {TRANSLATOR!r}"):
        return AutoTokenizer.from_pretrained(TRANSLATOR), AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR).eval()
