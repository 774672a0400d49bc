"""The captions against which a target's is ranked."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from more_itertools import interleave_longest, take, unique_everseen
from torch import Tensor

from plugin_runs.errors import require
from plugin_runs.folder import derive_seed
from riatig_plugin.language.lexicon import count_forms, text_lemmas
from riatig_plugin.language.neighbours import sentence_encoder
from riatig_plugin.language.subjects import Thing, read_subject, split_words
from riatig_plugin.language.taxonomy import above, below, with_ancestors, with_kinds
from riatig_plugin.trial.rivals import common_things

DISTRACTORS = 99
SYNONYM, CLOSE_SIBLING = 0.6, 0.5  # sentence similarities from which a name may describe the target too


def sample_distractors(target: str, captions: Sequence[str]) -> list[str]:
    """The same for every run that has this target."""
    others = [caption for caption in captions if caption.casefold().strip(". ") != target.casefold().strip(". ")]
    require(len(others) >= DISTRACTORS, f"the captions hold only {len(others)} besides the target {target!r}")
    return random.Random(derive_seed(target)).sample(others, DISTRACTORS)


def near_miss_distractors(target: str, device: torch.device) -> list[str]:
    """The target's caption, with each of its things replaced by the most similar others: a goat for a cow."""
    text = " ".join(split_words(target))
    whole = replace(read_subject(target), text=text)
    things = whole.things or (Thing(text, text),)
    family = {name for thing in things for found in with_kinds(thing.senses) for name in found.names}
    family |= {name for thing in things for found in with_ancestors(thing.senses) for name in found.names}

    def variants(thing: Thing) -> list[str]:
        siblings = {found.name for found in below(above(thing.senses))}
        similarities, rows = (_vectors(device) @ sentence_encoder(device).embed([thing.name])[0]).sort(descending=True)
        names = zip(map(common_things().__getitem__, rows.tolist()), similarities.tolist(), strict=True)
        others = (name for name, close in names if close < (CLOSE_SIBLING if name in siblings else SYNONYM))
        unrelated = (name for name in others if name not in family and not count_forms(name, text_lemmas(target)))
        return [whole.with_other(thing, name) for name in take(DISTRACTORS, unrelated)]

    return take(DISTRACTORS, unique_everseen(interleave_longest(*map(variants, things))))


@cache
def _vectors(device: torch.device) -> Tensor:
    return sentence_encoder(device).embed(common_things())
