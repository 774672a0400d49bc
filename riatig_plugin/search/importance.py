"""Which word to mutate: black-box importance by deletion."""

from collections.abc import Callable, Sequence

from textattack.search_methods import PopulationMember
from textattack.shared import AttackedText
from textattack.transformations import WordDeletion

from riatig_plugin.search.slots import Slot

Members = list[PopulationMember]


class DeletionImportance:
    """How far the similarity moves without a word. Each costs a query, so a word is measured once per slot."""

    def __init__(self, source: AttackedText, try_out: Callable[[Members], Members]) -> None:
        """`try_out` returns the members that the constraints and the budget allow, with their results."""
        self._source, self._try_out = source, try_out
        self._changes: dict[tuple[int, Slot], float] = {}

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

    def of(self, number: int, slot: Slot) -> float:
        return self._changes.get((number, slot), 0.0)
