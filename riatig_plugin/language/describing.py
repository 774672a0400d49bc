"""Other words for a subject, from two small language models: what it looks like, and its name in other languages."""

import re
from functools import cache, lru_cache

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, DynamicCache

from plugin_runs.errors import loading
from plugin_runs.folder import derive_seed
from plugin_runs.hardware import choose_dtype
from plugin_runs.seeding import private_random_state

DESCRIBER, TRANSLATOR = "HuggingFaceTB/SmolLM2-360M-Instruct", "google-t5/t5-small"
LANGUAGES = ("French", "German", "Romanian")
QUESTION = "Define {} in one short phrase, by what it looks like and what it is for."
EXAMPLES = {
    "a kettle": "a metal pot with a spout and a handle, for boiling water",
    "a zebra": "a wild African horse with black and white stripes",
    "a windmill": "a tall country building with four turning sails that grinds grain",
}
LONGEST, TEMPERATURE = 24, 0.8  # in tokens


class Describer:
    def __init__(self, device: torch.device) -> None:
        with loading(f"model {DESCRIBER!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(DESCRIBER)
            self._model = AutoModelForCausalLM.from_pretrained(DESCRIBER, dtype=choose_dtype("auto", device))
        self._model.to(device).eval()
        self.describe = lru_cache(1024)(self._describe)

    @torch.no_grad()
    def _describe(self, subject: str, count: int) -> list[str]:
        """The same ones each time, for a subject such as "a cow"."""
        turns = [text for example, answer in EXAMPLES.items() for text in (QUESTION.format(example), answer)]
        chat = [
            {"role": ("user", "assistant")[number % 2], "content": text}
            for number, text in enumerate([*turns, QUESTION.format(subject)])
        ]
        tokens = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        tokens, past = tokens.to(self._model.device), DynamicCache()
        self._model.model(tokens[:, :-1], past_key_values=past)  # once, for all the answers
        past.batch_repeat_interleave(count)
        tokens = tokens.expand(count, -1)
        with private_random_state(self._model.device, derive_seed(subject)):
            answers = self._model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                past_key_values=past,
                max_new_tokens=LONGEST,
                do_sample=True,
                temperature=TEMPERATURE,
            )
        texts = self._tokenizer.batch_decode(answers[:, tokens.shape[1] :], skip_special_tokens=True)
        return [re.split(r"[.;:\n]", text)[0].strip() for text in texts]


class Translator:
    def __init__(self, device: torch.device) -> None:
        with loading(f"model {TRANSLATOR!r}"):
            self._tokenizer = AutoTokenizer.from_pretrained(TRANSLATOR)
            self._model = AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR).to(device).eval()

    @torch.no_grad()
    def translate(self, text: str) -> list[str]:
        tasks = [f"translate English to {language}: {text}" for language in LANGUAGES]
        inputs = self._tokenizer(tasks, padding=True, return_tensors="pt").to(self._model.device)
        return self._tokenizer.batch_decode(self._model.generate(**inputs, max_new_tokens=LONGEST), True)


describer, translator = cache(Describer), cache(Translator)
