"""The search of `riatig-guided`: write and screen many captions locally, and send only the best."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from more_itertools import chunked, take
from torch import Tensor

from riatig_plugin.goal import TextToImageResult
from riatig_plugin.language.grammar import is_caption
from riatig_plugin.search.base import Members, PromptSearch
from riatig_plugin.search.screen import Screen
from riatig_plugin.transformations.captions import Continuation, Words
from riatig_plugin.transformations.renaming import Descriptions, Renaming
from riatig_plugin.trial.fairness import is_in_vocabulary

CONTENT_WORDS = 6
DESCRIBED = 6  # descriptions to send
PROPOSALS_PER_START, READ_PER_START = 30, 6  # that CLIP screens, and that the other models then read
CHILDREN_PER_START = 3  # in the next beam, which would otherwise fill with one caption's variants
EDIT_PASSES, EDITED, EDITS_READ = 2, 2, 32
TRIES = 4  # in the first round, and that many more in each later one
STYLE_DECAY = 0.65  # each failed round gives up some naturalness and distance for a better match
WORD_APPEAL = 1.5  # nats per standard deviation
# In the screen's points:
SURPRISAL_COST, FINAL_SURPRISAL_COST, ENDING_COST = 0.4, 0.05, 0.5  # per nat
PERPLEXITY_COST = 7.0  # per nat and token, above the limit
WORD_COST = 0.7


@dataclass(eq=False, repr=False)
class GuidedSearch(PromptSearch):
    """Each round writes captions by beam search, edits the best, and sends a few, one at a time.

    Every miss corrects the screen. A caption loses score above the sentence `similarity` and above the `perplexity`.
    """

    rounds: int = 4
    beam: int = 6
    similarity: float = 0.30
    perplexity: float = 80
    patience: int = 8
    describes: bool = True  # whether a case without a target picture starts from descriptions

    def extra_repr_keys(self) -> list[str]:
        return ["rounds", "beam", "similarity", "perplexity", "patience", "describes"]

    def _search(self, initial_result: TextToImageResult) -> str:
        self._screen = Screen(self.trial, self.similarity)
        self._screen.note_miss("", initial_result.raw_output.vector)
        if self.describes and self.trial.log.target_image is None:
            self._try_renaming(Descriptions(self.goal_function.device), self.trial.caption, DESCRIBED)
        return self._guide()

    def _try_renaming(self, renaming: Renaming, caption: str, count: int) -> None:
        """Renamings are not for a subject that the vocabulary leaves out."""
        if not self.is_over and is_in_vocabulary(self.trial.caption, renaming.device):
            prompts = renaming.prompts(caption, self.trial.target_lemmas)
            for _ in range(count):
                unsent = [prompt for prompt in prompts if prompt not in self.trial.attempts]
                self._send_first_allowed(self._screen.by_meaning(unsent) * (not self.is_over), renaming.technique)

    def _guide(self) -> str:
        # A small budget must still reach the later rounds.
        tries = TRIES * min(1, self.trial.room / (TRIES * sum(range(self.rounds + 1))))
        self._awkward: dict[str, float] = {}
        captions: list[Words] = []
        for number in range(self.rounds * (not self.is_over)):
            self._style = STYLE_DECAY**number
            self.transformation.prefer(WORD_APPEAL / self._style**0.5 * self._screen.word_appeal())
            captions = self._best(captions + self._write())
            for _ in range(EDIT_PASSES):
                captions = self._best(captions + self._edit(captions[:EDITED]))
            for _ in range(math.ceil(tries * (number + 1))):
                self._send_first_allowed(_join(captions), "guided")
                if self.is_over:
                    return "rounds"
                captions = self._best(captions)
        return "rounds"

    def _write(self) -> list[Words]:
        beam: list[Words] = [()]
        written: list[Words] = []
        for step in range(1, CONTENT_WORDS + 1):
            if not (ranked := self._continue(beam, strictness=step / CONTENT_WORDS)):
                break
            written += [found.words for found in ranked if is_caption(found.words)][: 2 * self.beam]
            varied = _first_of_each_start(ranked, max(CHILDREN_PER_START, self.beam // len(beam)))
            beam = [found.words for found in varied[: self.beam]]
        return written

    def _continue(self, beam: Sequence[Words], strictness: float) -> list[Continuation]:
        """The best first. The text rules count only in part, since later words dilute a telling one."""
        proposals = sorted(self.transformation.continuations(beam), key=lambda found: found.surprisal - found.bonus)
        proposals = _first_of_each_start(proposals, PROPOSALS_PER_START * self.beam // len(beam))
        if not proposals:
            return []
        prompts = _join(found.words for found in proposals)
        appeal = self._screen.appeal(prompts, strictness)
        guesses = self._style * SURPRISAL_COST * torch.tensor([found.surprisal for found in proposals])
        rows = _ranked(appeal - guesses)[: READ_PER_START * self.beam]
        shortlist = [prompts[row] for row in rows]
        costs = SURPRISAL_COST * torch.tensor(self.transformation.ranker.surprisals(shortlist))
        scores = appeal[rows] - self._style * (costs + strictness * self._screen.giveaway(shortlist))
        return [proposals[rows[index]] for index in _ranked(scores)]

    def _edit(self, captions: Sequence[Words]) -> list[Words]:
        """The most promising edits. A price per word stands in for the language model, which costs the most."""
        edits = [edit for words in captions for edit in self.transformation.edits(words, range(len(words)))]
        if not edits:
            return []
        scores = self._screen.appeal(_join(edits)) - WORD_COST * torch.tensor([len(words) for words in edits])
        return [edits[row] for row in _ranked(scores)[:EDITS_READ]]

    def _best(self, captions: Iterable[Words]) -> list[Words]:
        """Those that have not been sent, the best first."""
        texts = [words for words in dict.fromkeys(captions) if " ".join(words) not in self.trial.attempts]
        if not texts:
            return []
        prompts = _join(texts)
        costs = self._screen.giveaway(prompts) + self._awkwardness(prompts)
        scores = self._screen.appeal(prompts) - self._style * costs
        return [texts[row] for row in _ranked(scores)]

    def _awkwardness(self, prompts: Sequence[str]) -> Tensor:
        """Perplexity alone would reward padding with common words, and would let a sentence break off."""
        ranker = self.transformation.ranker
        if unscored := sorted(set(prompts) - self._awkward.keys()):
            excess = (torch.tensor(ranker.perplexities(unscored)) / self.perplexity).log().relu()
            surprisals, chances = ranker.read_captions(unscored)
            costs = PERPLEXITY_COST * excess + FINAL_SURPRISAL_COST * torch.tensor(surprisals)
            costs -= ENDING_COST * chances[:, ranker.full_stop]
            self._awkward.update(zip(unscored, costs.tolist(), strict=True))
        return torch.tensor([self._awkward[prompt] for prompt in prompts])

    def _send_first_allowed(self, prompts: Sequence[str], technique: str) -> None:
        batches = chunked(prompts, 8)  # CLIP reads eight captions in little more time than one
        allowed = (found for batch in batches for found in self.allowed(self.members_for(batch, self.source)))
        self._send(take(1, allowed), technique)

    def _send(self, members: Members, technique: str) -> None:
        for member in self.evaluate(members):
            self.trial.log.techniques.setdefault(member.attacked_text.text, technique)
            if not self.is_over:
                self._screen.note_miss(member.attacked_text.text, member.result.raw_output.vector)


def _join(texts: Iterable[Words]) -> list[str]:
    return [" ".join(words) for words in texts]


def _ranked(scores: Tensor) -> list[int]:
    return scores.argsort(descending=True, stable=True).tolist()


def _first_of_each_start(continuations: Iterable[Continuation], count: int) -> list[Continuation]:
    seen: Counter[Words] = Counter()
    kept = []
    for found in continuations:
        seen[found.start] += 1
        if seen[found.start] <= count:
            kept.append(found)
    return kept
