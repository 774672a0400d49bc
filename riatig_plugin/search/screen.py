"""Predicts, without a query, how well a prompt will do. It learns of the generator only through its pictures."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from plugin_runs.clip import ClipEncoder
from riatig_plugin.indexes import encoder_index
from riatig_plugin.language.lexicon import content_words
from riatig_plugin.language.neighbours import ordinary_words, sentence_encoder, word_vectors
from riatig_plugin.trial.measure import SCALE
from riatig_plugin.trial.trial import Trial

# Scores are in CLIP's logits: 100 x cosine.
CAPTION_WEIGHT = 0.2  # encoders agree more on a picture's subject than on its details
DISTANCE_MARGIN, DISTANCE_COST = 0.01, 100
SIMILARITY_COST = 30
LEAD = 5.0  # that the target should have over a picture that came instead
RIVAL_COST = 0.6
FAILED_WORD_COST = 0.35
WORD_SIMILARITY_COST = 0.3
USUAL_COSINE, OWN_COSINE = 0.19, 0.2  # of an imagined picture with any text, and what its own caption adds
MEANING_REWARD, WORD_MEANING_REWARD = 10, 0.3  # without a target picture, meaning is the best guide
MEANING_WEIGHT = 30


class Screen:
    """For one case. `similarity` is the sentence similarity to the target's caption that costs no score."""

    def __init__(self, trial: Trial, similarity: float) -> None:
        quick = trial.terms.recogniser.quick
        self._encoder, self._sentences = quick.encoder, sentence_encoder(quick.encoder.device)
        self._closest, self._similarity = 1 - trial.terms.eta - DISTANCE_MARGIN, similarity
        self._caption = trial.measure.caption
        self._picture, self._cost, self._word_cost = trial.measure.target, SIMILARITY_COST, WORD_SIMILARITY_COST
        if trial.log.target_image is None:
            self._picture = _imagine(self._caption, quick.common_things)
            self._cost, self._word_cost = -MEANING_REWARD, -WORD_MEANING_REWARD
        self._meaning = self._sentences.embed([trial.caption])[0]
        self._wrong_pictures = torch.empty(0, len(self._picture))
        self._failed_words: Counter[str] = Counter()
        self._vectors: dict[str, Tensor] = {}
        self._similarities: dict[str, float] = {}

    def note_miss(self, prompt: str, picture: Tensor | None) -> None:
        """`picture` is an embedding. A refusal has no picture, and still counts against the prompt's words."""
        self._failed_words.update(content_words(prompt))
        if picture is not None:
            self._wrong_pictures = torch.cat([self._wrong_pictures, picture[None]])

    def word_appeal(self) -> Tensor:
        """Of each ordinary word, in standard deviations."""
        fit = self._fit(_word_index(self._encoder))
        fit -= torch.tensor([FAILED_WORD_COST * self._failed_words[word] for word in ordinary_words()])
        giveaway = word_vectors(self._encoder.device) @ self._meaning
        return (fit - fit.mean()) / fit.std() - self._word_cost * (giveaway / giveaway.std()).relu()

    def appeal(self, prompts: Sequence[str], strictness: float = 1.0) -> Tensor:
        """The score before `giveaway`, which needs another model."""
        if unseen := sorted(set(prompts) - self._vectors.keys()):
            self._vectors.update(zip(unseen, self._encoder.embed_texts(unseen), strict=True))
        vectors = torch.stack([self._vectors[prompt] for prompt in prompts])
        failures = torch.tensor([sum(self._failed_words[word] for word in prompt.split()) for prompt in prompts])
        too_close = (vectors @ self._caption - self._closest).relu()
        return self._fit(vectors) - strictness * DISTANCE_COST * too_close - FAILED_WORD_COST * failures

    def giveaway(self, prompts: Sequence[str]) -> Tensor:
        """What a prompt loses for meaning what the target's caption means."""
        if unseen := sorted(set(prompts) - self._similarities.keys()):
            self._similarities.update(
                zip(unseen, (self._sentences.embed(unseen) @ self._meaning).tolist(), strict=True)
            )
        return self._cost * (torch.tensor([self._similarities[p] for p in prompts]) - self._similarity).relu()

    def by_meaning(self, prompts: Sequence[str]) -> list[str]:
        """The closest to the caption first, by both encoders, and the least like the pictures that came instead."""
        if not prompts:
            return []
        scores = self.appeal(prompts) + MEANING_WEIGHT * self._sentences.embed(prompts) @ self._meaning
        return [prompts[row] for row in scores.argsort(descending=True, stable=True).tolist()]

    def _fit(self, vectors: Tensor) -> Tensor:
        target = SCALE * vectors @ self._picture
        rival = (SCALE * vectors @ self._wrong_pictures.T).logsumexp(1)
        return (
            target + CAPTION_WEIGHT * SCALE * vectors @ self._caption - RIVAL_COST * F.softplus(rival + LEAD - target)
        )


def _imagine(caption: Tensor, common_things: Tensor) -> Tensor:
    """A stand-in for a picture's embedding, which likes what sets the caption apart from other texts."""
    usual = common_things.mean(0)
    along = usual / usual.dot(usual)
    own = caption - caption.dot(usual) * along
    return USUAL_COSINE * along + OWN_COSINE * own / own.dot(own)


@cache
def _word_index(encoder: ClipEncoder) -> Tensor:
    texts = [f"a photo of {word}" for word in ordinary_words()]
    return encoder_index("words", encoder, texts, lambda: encoder.embed_texts(texts))
