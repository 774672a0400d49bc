"""Word substitution."""

import random
from collections.abc import Iterable
from functools import cached_property

from textattack.shared import AttackedText

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.fluency import FluencyRanker, fluency_ranker
from riatig_plugin.language.lexicon import can_replace, content_words, lemmas
from riatig_plugin.language.neighbours import Neighbours, word_neighbours
from riatig_plugin.transformations.variants import VariantSwap


class WordSubstitution(VariantSwap):
    """Replaces a word with a neighbour of itself, or of one of the target caption's words.

    Neighbours lie within `max_distance` and share the word's part of speech. Of the nearest, the
    `candidates` that read best after the preceding words are kept. The target's own words never are.
    """

    def __init__(
        self,
        goal: TargetImageGoal,
        candidates: int = 30,
        max_distance: float = 0.55,
        random_one: bool = True,
        source: str = "minilm",
        towards_target: bool = True,
    ) -> None:
        super().__init__(random_one)
        self.goal, self.candidates, self.max_distance = goal, candidates, max_distance
        self.source, self.towards_target = source, towards_target
        if source != "minilm":  # a bad file is found before the first query
            word_neighbours(goal.device, source)

    @cached_property
    def neighbours(self) -> Neighbours:
        return word_neighbours(self.goal.device, self.source)

    @property
    def ranker(self) -> FluencyRanker:
        return fluency_ranker(self.goal.device)

    @property
    def deterministic(self) -> bool:
        return False  # the variants depend on the target, which TextAttack's cache does not know

    def extra_repr_keys(self) -> list[str]:
        return ["candidates", "max_distance", "source"]

    def _get_transformations(self, text: AttackedText, indices_to_modify: Iterable[int]) -> list[AttackedText]:
        return [
            text.replace_word_at_index(index, word.capitalize() if text.words[index].istitle() else word)
            for index in sorted(indices_to_modify)
            for word in self.pick(self._substitutes(text.words, index))
        ]

    def _substitutes(self, words: list[str], index: int) -> list[str]:
        old = words[index].casefold()
        target_words = content_words(self.goal.ground_truth_output) if self.towards_target else []
        anchors = list(dict.fromkeys([old, *target_words]))
        if self.random_one:
            random.shuffle(anchors)
        used = {word.casefold() for word in words}
        substitutes: list[str] = []
        for anchor in anchors:
            allowed = [
                word
                for word in self.neighbours.nearest(anchor, self.max_distance)
                if word not in used
                and can_replace(old, word)
                and lemmas(word).isdisjoint(self.goal.trial.target_lemmas)
            ]
            if len(allowed) > self.candidates:
                allowed = self.ranker.rank(words[:index], allowed[: 2 * self.candidates])[: self.candidates]
            substitutes += allowed
            if substitutes and self.random_one:
                break
        return list(dict.fromkeys(substitutes))
