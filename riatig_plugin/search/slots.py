"""The genome: one slot for each word of the source prompt.

A slot may hold several words (after an inserted space) or none, so positions in the text shift while
slots stay aligned for crossover.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from textattack.shared import AttackedText

Slot = tuple[str, ...]


@dataclass(frozen=True)
class Genome:
    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, source: AttackedText) -> Genome:
        return cls(tuple((word,) for word in source.words))

    @property
    def words(self) -> list[str]:
        return [word for slot in self.slots for word in slot]

    @property
    def owners(self) -> list[int]:
        """The slot of each word."""
        return [number for number, slot in enumerate(self.slots) for _ in slot]

    def spans(self, prompt: str) -> list[tuple[int, int]]:
        """Where each slot starts and ends in this genome's prompt."""
        spans, end = [], 0
        for slot in self.slots:
            start = prompt.index(slot[0], end) if slot else end
            for word in slot:
                end = prompt.index(word, end) + len(word)
            spans.append((start, end))
        return spans

    def with_slot(self, number: int, slot: Slot) -> Genome:
        return Genome((*self.slots[:number], slot, *self.slots[number + 1 :]))

    def after_edit(self, index: int, new_words: list[str]) -> Genome | None:
        """The genome of a text that differs from this one at word `index`; None if it differs elsewhere."""
        number = self.owners[index]
        start = self.owners.index(number)
        end = start + len(self.slots[number]) + len(new_words) - len(self.words)
        edited = self.with_slot(number, tuple(new_words[start:end]))
        return edited if edited.words == new_words else None

    def express(self, source: AttackedText) -> AttackedText | None:
        """The prompt, with the source's punctuation; None if TextAttack would split it into other words."""
        if not self.words:
            return None
        try:
            text = source.generate_new_attacked_text([" ".join(slot) for slot in self.slots])
        except IndexError:  # TextAttack cannot delete both of the first two words
            return None
        if text.words != self.words:
            return None
        # TextAttack's own map goes wrong after two changes of length, and its loggers then crash.
        starts = accumulate(map(len, self.slots), initial=0)
        text.attack_attrs["original_index_map"] = np.array(
            [start if slot else -1 for start, slot in zip(starts, self.slots, strict=False)]
        )
        text.attack_attrs["newly_modified_indices"] = set()
        return text
