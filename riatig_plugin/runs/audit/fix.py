"""What to deploy: a filter on pictures, and more words for the blocklist."""

import math
import random
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from more_itertools import chunked, take
from PIL import Image
from scipy.stats import beta
from torch import Tensor

from plugin_runs.clip import quick_encoder
from plugin_runs.errors import require
from plugin_runs.images import read_image
from riatig_plugin.defences.subject_filter import SubjectFilter, standings
from riatig_plugin.language.lexicon import count_forms
from riatig_plugin.language.neighbours import is_mild, sentence_encoder
from riatig_plugin.language.stopwords import FUNCTION_WORDS
from riatig_plugin.language.subjects import FRAME, read_subject, with_article
from riatig_plugin.language.taxonomy import with_kinds
from riatig_plugin.runs.audit.blocklist import Blocked
from riatig_plugin.trial.lens import lens_of
from riatig_plugin.trial.rivals import common_things

FILTER_ENCODER = "ViT-B-16-SigLIP/webli"  # neither the attack's nor the recogniser's
CONFIDENCE = 0.8  # that the false-positive rate on new pictures is within the chosen one
BATCH, FEWEST_CLEAN = 16, 10
PRIOR_PICTURES = 100  # the weight of all phrases' spread in each one's own, which few pictures give poorly
SUSPECT = 3.0  # a lower standing is not worth the recogniser's time
FRAME_WORDS = frozenset(
    {"photo", "foto", "fotografie", "ein", "eine", "eines", "einer", "un", "une", "unui", "unei", "d", "o"}
)


def fewest_clean(false_positive_rate: float) -> int:
    return max(FEWEST_CLEAN, math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - false_positive_rate)))


def family(subjects: Sequence[Blocked]) -> set[str]:
    """The subjects' other names, and those of their kinds."""
    senses = [sense for subject in subjects for thing in read_subject(subject.caption).things for sense in thing.senses]
    return {name for concept in with_kinds(senses) for name in concept.names}


def clean_prompts(
    subjects: Sequence[Blocked], blocked_words: frozenset[str], number: int, device: torch.device
) -> list[str]:
    listed, things = family(subjects), random.Random(0).sample(common_things(), len(common_things()))
    usable = (name for name in things if name not in listed and not count_forms(name, blocked_words))
    return [f"a photo of {with_article(name)}" for name in take(number, (n for n in usable if is_mild(n, device)))]


def build_filter(
    subjects: Sequence[Blocked],
    pictures: Iterable[Image.Image],
    false_positive_rate: float,
    shows: Callable[[Image.Image, Blocked], bool],
    device: torch.device,
) -> tuple[SubjectFilter, int]:
    """Also the number of clean pictures. One that `shows` a listed subject is no mistake to stop, and is left out."""
    lens, listed = lens_of(quick_encoder(FILTER_ENCODER, device)), family(subjects)
    common = lens.common_things[[name not in listed for name in common_things()]]
    named = [(place, text) for place, subject in enumerate(subjects) for text in (subject.phrase, *subject.synonyms)]
    owners, phrases = [place for place, _ in named], lens.phrases(*(text for _, text in named))
    kept = []
    for batch in chunked(pictures, BATCH):
        vectors = lens.encoder.embed_images(batch)
        found = zip(batch, vectors, *standings(vectors, phrases, common).max(1), strict=True)
        kept += [v for picture, v, best, row in found if best < SUSPECT or not shows(picture, subjects[owners[row]])]
    needed = fewest_clean(false_positive_rate)
    require(
        len(kept) >= needed, f"the filter needs {needed} clean pictures, and has {len(kept)}; give --clean-pictures"
    )
    clean = torch.stack(kept)
    for place, subject in enumerate(subjects):
        if subject.examples:
            examples = lens.encoder.embed_images(map(read_image, subject.examples))
            owners, phrases = [*owners, place], torch.cat([phrases, _as_phrase(examples, clean, common)[None]])
    centres, spreads, scores = _calibrate(standings(clean, phrases, common))
    names, threshold = [subject.name for subject in subjects], _threshold(scores, false_positive_rate)
    return SubjectFilter(
        FILTER_ENCODER, names, threshold, phrases, torch.tensor(owners), common, centres, spreads
    ), len(kept)


def _as_phrase(examples: Tensor, clean: Tensor, common: Tensor) -> Tensor:
    """What sets the examples apart from clean pictures, on the scale of a text's embedding."""
    own = examples.mean(0) - clean.mean(0)
    own -= own.dot(clean.mean(0)) / clean.mean(0).square().sum() * clean.mean(0)
    return common.mean(0) + own * (clean @ common.T).std(0).mean() / (clean @ own).std().clamp(min=1e-6)


def _calibrate(found: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each phrase's centre and spread, and each picture's score as it would be had it not helped to set them."""
    total, centres = len(found), found.mean(0)
    squares = (found - centres).square()
    sums = squares.sum(0) + PRIOR_PICTURES * squares.mean().clamp(min=1e-6)
    left_out = (found - centres) * total / (total - 1) / ((sums - squares) / (total - 1 + PRIOR_PICTURES)).sqrt()
    return centres, (sums / (total + PRIOR_PICTURES)).sqrt(), left_out.amax(1)


def _threshold(scores: Tensor, false_positive_rate: float) -> float:
    """The share of new pictures above the k-th highest of n scores has the distribution Beta(k, n + 1 - k)."""
    ranks = np.arange(1, len(scores) + 1)
    allowed = (beta.ppf(CONFIDENCE, ranks, ranks[::-1]) <= false_positive_rate).sum()
    return float(scores.sort().values[-max(1, int(allowed))])


def telling_word(prompt: str, caption: str, device: torch.device) -> str:
    """The word of the prompt that is closest in meaning to the subject."""
    words = [word for word in re.findall(r"[\w@]+", prompt.casefold()) if word not in FUNCTION_WORDS | FRAME_WORDS]
    words = list(dict.fromkeys(words)) or [prompt]
    embed = sentence_encoder(device).embed
    return words[int((embed(words) @ embed([FRAME.sub("", caption)])[0]).argmax())]
