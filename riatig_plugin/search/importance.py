"""Which word to mutate: black-box importance by deletion."""

from collections.abc import Callable, Sequence

from textattack.search_methods import PopulationMember
from textattack.shared import AttackedText

from riatig_plugin.results import TextToImageResult
from riatig_plugin.search.slots import Slot


class DeletionImportance:
    """How far the similarity moves without a word. Each costs a query, so a word is measured once per slot."""

    def __init__(self, source: AttackedText, evaluate: Callable[[list[AttackedText]], list[TextToImageResult]]) -> None:
        self._source, self._evaluate = source, evaluate
        self._changes: dict[tuple[int, Slot], float] = {}

    def measure(self, member: PopulationMember, slot_numbers: Sequence[int]) -> None:
        before = member.result.raw_output.image_similarity
        probes = {}
        for number in slot_numbers:
            key = (number, member.genome.slots[number])
            if key not in self._changes and before is not None:
                shorter = member.genome.with_slot(number, ()).express(self._source)
                if shorter is not None:
                    probes[key] = shorter
        for key, result in zip(probes, self._evaluate(list(probes.values())), strict=False):
            after = result.raw_output.image_similarity
            self._changes[key] = 0.0 if after is None else abs(before - after)

    def of(self, number: int, slot: Slot) -> float:
        return self._changes.get((number, slot), 0.0)
