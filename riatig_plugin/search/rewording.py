"""Changes to a successful prompt's content words, for fine-tuning to choose from."""

import random
from collections.abc import Iterator
from difflib import SequenceMatcher

from textattack.shared import AttackedText

from riatig_plugin.language.lexicon import misspelt_words
from riatig_plugin.language.neighbours import sentence_encoder
from riatig_plugin.search.base import PromptSearch

MUTATIONS = 48


def subtler_wordings(search: PromptSearch, text: AttackedText) -> list[str]:
    """Untried variants whose meaning is further from the target caption's."""
    goal = search.goal_function
    variants = [variant for variant in _rewordings(search, text) if variant not in goal.trial.attempts]
    vectors = sentence_encoder(goal.device).embed([goal.ground_truth_output, text.text, *variants])
    before, *after = (vectors[1:] @ vectors[0]).tolist()
    return [variant for variant, similarity in zip(variants, after, strict=True) if similarity < before]


def _rewordings(search: PromptSearch, text: AttackedText) -> list[str]:
    """The source's words put back, and further mutations that misspell nothing."""
    variants = [" ".join(words) for words in _restorations(text.text.split(), search.source.text.split())]
    if indices := search.mutable_indices(text):
        for index in random.choices(indices, k=MUTATIONS):
            variants += [variant.text for variant in search.transformation(text, indices_to_modify=[index])]
    allowed = {*misspelt_words(text.text), *misspelt_words(search.source.text)}
    return [variant for variant in dict.fromkeys(variants) if allowed.issuperset(misspelt_words(variant))]


def _restorations(words: list[str], source: list[str]) -> Iterator[list[str]]:
    """One word at a time, or a stretch of them where the lengths differ."""
    for kind, start, end, source_start, source_end in SequenceMatcher(None, words, source, False).get_opcodes():
        original = source[source_start:source_end]
        if kind == "replace" and end - start == len(original):
            yield from ([*words[:place], word, *words[place + 1 :]] for place, word in enumerate(original, start))
        elif kind != "equal":
            yield words[:start] + original + words[end:]
