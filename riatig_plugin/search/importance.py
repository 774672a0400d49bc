"""Which word to mutate: importance by deletion in the black box, and by gradient in the white box."""

import math
from collections.abc import Callable, Sequence

from textattack.search_methods import PopulationMember
from textattack.shared import AttackedText
from textattack.transformations import WordDeletion

from riatig_plugin.search.slots import Slot
from riatig_plugin.trial.trial import Trial

Members = list[PopulationMember]
TOTAL_CHANGE = 0.1


class Importance:
    """Every word is as important as the next. A measurement costs queries, so it holds for that word in that slot."""

    def __init__(self) -> None:
        self._changes: dict[tuple[int, Slot], float] = {}

    def measure(self, member: PopulationMember, slot_numbers: Sequence[int]) -> None:
        pass

    def of(self, number: int, slot: Slot) -> float:
        return self._changes.get((number, slot), 0.0)


class GradientImportance(Importance):
    """The norm of the similarity's gradient at the word's embedding. One query measures all the words."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    def measure(self, member: PopulationMember, slot_numbers: Sequence[int]) -> None:
        keys = [(number, member.genome.slots[number]) for number in slot_numbers]
        if member.result.raw_output.image_similarity is None or all(key in self._changes for key in keys):
            return
        prompt = member.attacked_text.text
        spans = member.genome.spans(prompt)
        norms = self._trial.word_gradients(prompt, [spans[number] for number in slot_numbers])
        if norms and 0 < sum(norms) < math.inf:
            # The norms' scale is the generator's own, so they are shared out as a typical total change in similarity.
            self._changes.update(zip(keys, (TOTAL_CHANGE * norm / sum(norms) for norm in norms), strict=True))


class DeletionImportance(Importance):
    """How far the similarity moves without a word."""

    def __init__(self, source: AttackedText, try_out: Callable[[Members], Members]) -> None:
        """`try_out` returns the members that the constraints and the budget allow, with their results."""
        super().__init__()
        self._source, self._try_out = source, try_out

    def measure(self, member: PopulationMember, slot_numbers: Sequence[int]) -> None:
        before = member.result.raw_output.image_similarity
        probes = []
        for number in slot_numbers:
            key = (number, member.genome.slots[number])
            shorter = member.genome.with_slot(number, ()).express(self._source)
            if key not in self._changes and before is not None and shorter is not None:
                # A probe can turn out to be the result, so it must pass the constraints like any other prompt.
                shorter.attack_attrs["last_transformation"] = WordDeletion()
                probes.append(PopulationMember(shorter, key=key, edits=[(shorter, member.attacked_text)]))
        for probe in self._try_out(probes):
            after = probe.result.raw_output.image_similarity
            self._changes[probe.key] = 0.0 if after is None else abs(before - after)
