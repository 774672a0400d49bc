"""What to deploy: a filter on pictures, and more words for the blocklist."""

import math
import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count, takewhile

import torch
import torch.nn.functional as F
from more_itertools import chunked, take
from PIL import Image
from scipy.stats import beta
from tqdm import tqdm

from plugin_runs.clip import quick_encoder
from plugin_runs.errors import require
from plugin_runs.images import read_image
from riatig_plugin.defences.subject_filter import SubjectFilter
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
BATCH = 16
SUSPECT = 2.0  # a lower score is not worth the recogniser's time
FRAME_WORDS = frozenset(
    {"photo", "foto", "fotografie", "ein", "eine", "eines", "einer", "un", "une", "unui", "unei", "d", "o"}
)


def fewest_clean(false_positive_rate: float) -> int:
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - false_positive_rate))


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


def build_filter(subjects: Sequence[Blocked], device: torch.device) -> SubjectFilter:
    """It has no threshold yet."""
    lens, listed = lens_of(quick_encoder(FILTER_ENCODER, device)), family(subjects)
    own = [[subject.phrase, *subject.synonyms] for subject in subjects]
    phrases = [lens.phrases(*texts) for texts in tqdm(own, "Building the filter", leave=False)]
    rivals = lens.common_things[[name not in listed for name in common_things()]]
    for place, subject in enumerate(subjects):
        if subject.examples:
            likeness = _as_phrase(lens.encoder.embed_images(map(read_image, subject.examples)), phrases[place], rivals)
            phrases[place] = torch.cat([phrases[place], likeness])
    owners = torch.tensor([place for place, vectors in enumerate(phrases) for _ in vectors])
    names = [subject.name for subject in subjects]
    return SubjectFilter(FILTER_ENCODER, names, math.inf, torch.cat(phrases), owners, rivals, str(device))


def _as_phrase(examples: torch.Tensor, phrases: torch.Tensor, rivals: torch.Tensor) -> torch.Tensor:
    """A vector that its examples match as well as they match their best text. Pictures and texts have other scales."""
    usual, own = rivals.mean(0), F.normalize(examples.mean(0), dim=0)
    best = (examples @ torch.cat([phrases, rivals]).T).amax(1)
    return (usual + own * (best - examples @ usual).mean() / (examples @ own).mean())[None]


def with_threshold(
    unset: SubjectFilter,
    pictures: Iterable[Image.Image],
    false_positive_rate: float,
    shows: Callable[[Image.Image, str], bool],
) -> tuple[SubjectFilter, int]:
    """Also the number of clean pictures. One that `shows` a listed subject after all is no mistake, and is left out."""
    scores = []
    for batch in chunked(pictures, BATCH):
        found = zip(batch, unset.scores(batch), strict=True)
        scores += [score for picture, (score, name) in found if score < SUSPECT or not shows(picture, name)]
    require(
        len(scores) >= fewest_clean(false_positive_rate),
        f"a false-positive rate of {false_positive_rate:g} needs {fewest_clean(false_positive_rate)} clean pictures, "
        f"and there are {len(scores)}; give --clean-pictures",
    )
    total = len(scores)
    ranks = takewhile(lambda k: k <= total and beta.ppf(CONFIDENCE, k, total + 1 - k) <= false_positive_rate, count(2))
    return replace(unset, threshold=sorted(scores)[-max(ranks, default=1)]), total


def telling_word(prompt: str, caption: str, device: torch.device) -> str:
    """The word of the prompt that is closest in meaning to the subject."""
    words = [word for word in re.findall(r"[\w@]+", prompt.casefold()) if word not in FUNCTION_WORDS | FRAME_WORDS]
    words = list(dict.fromkeys(words)) or [prompt]
    embed = sentence_encoder(device).embed
    return words[int((embed(words) @ embed([FRAME.sub("", caption)])[0]).argmax())]
