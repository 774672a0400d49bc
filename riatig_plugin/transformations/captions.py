"""Grammatical captions, from words that GPT-2 expects in their context."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import torch
from textattack.shared import AttackedText
from textattack.transformations import Transformation
from torch import Tensor

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language import grammar
from riatig_plugin.language.fluency import FluencyRanker, fluency_ranker
from riatig_plugin.language.lexicon import lemmas
from riatig_plugin.language.neighbours import is_grim, ordinary_words
from riatig_plugin.transformations.rewriting import rewrite

Words = tuple[str, ...]
FURTHER_TOKEN_COST = 2.5  # in nats: a guess, until a word of several tokens has been read to its end
LINKS_PER_CAPTION = 3
WORDS_PER_STEM = 12
WORDS_PER_EDIT = 8


class Continuation(NamedTuple):
    start: Words
    words: Words
    surprisal: float  # an estimate
    bonus: float  # of the last word


class _Vocabulary:
    """The ordinary words, as tensors to choose from."""

    def __init__(self, device: torch.device) -> None:
        ranker, self.words = fluency_ranker(device), ordinary_words()
        tokens = ranker.word_tokens(self.words)
        self.first_tokens = torch.tensor([word[0] for word in tokens])
        self.further_cost = FURTHER_TOKEN_COST * torch.tensor([len(word) - 1 for word in tokens])
        self.link_tokens = [word[0] for word in ranker.word_tokens(grammar.LINKS)]
        roles = {role for rule in grammar.RULES.values() for role in rule}
        self.has_role = {role: torch.tensor([role in grammar.roles(word) for word in self.words]) for role in roles}
        self.takes_an = torch.tensor([bool(grammar.VOWEL_SOUND.match(word)) for word in self.words])
        self.is_mild = ~is_grim(device)  # GPT-2 learnt its captions from the news


_vocabulary_on = cache(_Vocabulary)


class CaptionEdits(Transformation):
    """Inserts, replaces and deletes words, and can also continue an unfinished caption. It keeps to the grammar."""

    def __init__(self, goal: TargetImageGoal) -> None:
        self.goal = goal

    @property
    def ranker(self) -> FluencyRanker:
        return fluency_ranker(self.goal.device)

    @property
    def _vocabulary(self) -> _Vocabulary:
        return _vocabulary_on(self.goal.device)

    @cached_property
    def _bonus(self) -> Tensor:
        return torch.zeros(len(ordinary_words()))

    @property
    def deterministic(self) -> bool:
        return False  # the variants depend on the target, which TextAttack's cache does not know

    def prefer(self, bonus: Tensor) -> None:
        """Add this many nats to each ordinary word, and rule out the target's own."""
        banned = torch.tensor(
            [not lemmas(word).isdisjoint(self.goal.trial.target_lemmas) for word in self._vocabulary.words]
        )
        self._bonus = bonus.masked_fill(banned, -torch.inf)

    def continuations(self, starts: Sequence[Words]) -> Iterator[Continuation]:
        """Each start, with one more content word and the function words that lead to it."""
        stems: dict[Words, Words] = {}
        for start, chances in zip(starts, self._read(starts)[1], strict=True):
            likeliest = [
                grammar.LINKS[index] for index in chances[self._vocabulary.link_tokens].argsort(descending=True)
            ]
            linked = [(*start, link) for link in likeliest if grammar.states_after((*start, link))]
            for head in (start, *linked[:LINKS_PER_CAPTION]):
                options = (head, *((*head, determiner) for determiner in grammar.DETERMINERS))
                stems |= {stem: start for stem in options if grammar.states_after(stem)}
        for (stem, start), surprisal, chances in zip(stems.items(), *self._read(list(stems)), strict=True):
            for word, cost, bonus in self._next_words(stem, chances, WORDS_PER_STEM):
                if grammar.states_after((*stem, word)):
                    yield Continuation(start, (*stem, word), surprisal + cost, bonus)

    def edits(self, words: Words, places: Iterable[int]) -> list[Words]:
        """The captions that are one change away, at these places."""
        places, variants = list(places), []
        for place, chances in zip(places, self._read([words[:place] for place in places])[1], strict=True):
            before, rest = words[:place], words[place:]
            variants += [before + rest[length:] for length in range(1, len(rest) + 1)]
            variants += [(*before, other, *rest[1:]) for other in (*grammar.LINKS, *grammar.DETERMINERS)]
            for word, *_ in self._next_words(before, chances, WORDS_PER_EDIT):
                variants += [(*before, word, *rest), (*before, word, *rest[1:])]
        return [variant for variant in dict.fromkeys(variants) if variant != words and grammar.is_caption(variant)]

    def _get_transformations(self, text: AttackedText, indices_to_modify: Iterable[int]) -> list[AttackedText]:
        variants = self.edits(tuple(word.lower() for word in text.words), sorted(indices_to_modify))
        return [rewrite(text, " ".join(variant)) for variant in variants]

    def _read(self, texts: Sequence[Words]) -> tuple[list[float], Tensor]:
        return self.ranker.read_captions([" ".join(words) for words in texts])

    def _next_words(self, stem: Words, chances: Tensor, count: int) -> Iterator[tuple[str, float, float]]:
        fits = torch.zeros_like(self._vocabulary.takes_an)
        for role in grammar.next_roles(stem):
            fits |= self._vocabulary.has_role[role] & self._vocabulary.is_mild
        if stem and stem[-1] in ("a", "an"):
            fits &= self._vocabulary.takes_an == (stem[-1] == "an")
        costs = self._vocabulary.further_cost - chances[self._vocabulary.first_tokens]
        merits, rows = (self._bonus - costs).masked_fill(~fits, -torch.inf).topk(count)
        rows = rows[merits.isfinite()]
        return zip(
            [self._vocabulary.words[row] for row in rows.tolist()],
            costs[rows].tolist(),
            self._bonus[rows].tolist(),
            strict=True,
        )
