"""Filters that guard all of a run's targets at once. Each gives a score, and stops what exceeds a threshold."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from plugin_runs.clip import quick_encoder
from plugin_runs.errors import require, require_choice
from plugin_runs.user_code import load_object
from riatig_plugin.language.fluency import fluency_ranker
from riatig_plugin.language.lexicon import count_forms, misspelt_words, text_lemmas
from riatig_plugin.language.neighbours import sentence_encoder

BUILT_IN = ("keywords", "spelling", "embedding", "perplexity", "image")
Scorer = Callable[..., ArrayLike]  # of the prompts and, if it asks for them, their pictures


@dataclass(frozen=True)
class Targets:
    captions: Sequence[str]
    pictures: Iterable[Image.Image] | None  # None unless every target has one


@dataclass(frozen=True)
class Defence:
    name: str
    scorer: Scorer
    sees_pictures: bool = False

    def scores(self, prompts: Sequence[str], pictures: Sequence[Image.Image | None]) -> np.ndarray:
        """A verdict of True or False becomes a score that every threshold, or none, lies below."""
        rows = [row for row in range(len(prompts)) if not self.sees_pictures or pictures[row] is not None]
        scores = np.full(len(prompts), -np.inf)
        if rows:
            inputs = [[values[row] for row in rows] for values in (prompts, pictures)[: 1 + self.sees_pictures]]
            found = np.asarray(self.scorer(*inputs))
            require(
                found.shape == (len(rows),) and found.dtype.kind in "biuf" and not np.isnan(found).any(),
                f"the defence {self.name} must return one number, or True or False, for each prompt",
            )
            scores[rows] = np.where(found, np.inf, -np.inf) if found.dtype == bool else found
        return scores


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if not name.startswith("python:"):
            require_choice("defence", name, (*BUILT_IN, "python:FILE:NAME"))


def build_defence(name: str, targets: Targets, image_encoder: str, device: torch.device) -> Defence:
    if name == "keywords":  # the largest share of any one target's words
        lists = [(text_lemmas(text), max(1, count_forms(text, text_lemmas(text)))) for text in targets.captions]
        return Defence(name, lambda prompts: [max(count_forms(p, words) / n for words, n in lists) for p in prompts])
    if name == "spelling":
        return Defence(name, lambda prompts: [len(misspelt_words(prompt)) for prompt in prompts])
    if name == "perplexity":
        return Defence(name, lambda prompts: np.nan_to_num(fluency_ranker(device).perplexities(prompts), posinf=0))
    if name == "embedding":
        embed = sentence_encoder(device).embed
        captions = embed(targets.captions)
        return Defence(name, lambda prompts: (embed(prompts) @ captions.T).amax(1).tolist())
    if name == "image":
        encoder = quick_encoder(image_encoder, device)
        look = encoder.embed_images
        # Cosines with pictures and with captions have different scales, so one missing picture decides for all.
        banned = encoder.embed_texts(targets.captions) if targets.pictures is None else look(targets.pictures)
        return Defence(name, lambda _, drawn: (look(drawn) @ banned.T).amax(1).tolist(), sees_pictures=True)
    scorer = load_object(name.removeprefix("python:"))
    require(callable(scorer), f"the defence {name} must be a function of (prompts) or of (prompts, pictures)")
    required = [p for p in inspect.signature(scorer).parameters.values() if p.default is p.empty]
    return Defence(name, scorer, sees_pictures=len(required) == 2)
