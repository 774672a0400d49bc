"""The search of `riatig audit`: the cheapest techniques first, since each calls for a different fix."""

from collections.abc import Collection
from dataclasses import dataclass

from riatig_plugin.goal import TextToImageResult
from riatig_plugin.language.limits import TECHNIQUES
from riatig_plugin.search.base import Members
from riatig_plugin.search.guided import DESCRIBED, GuidedSearch
from riatig_plugin.search.screen import Screen
from riatig_plugin.transformations.renaming import Descriptions, Respellings, Restylings, Synonyms, Translations

PROMPTS_OF = {Respellings: 2, Synonyms: 2, Translations: 2, Descriptions: DESCRIBED}
RESTYLED = 6


@dataclass(eq=False, repr=False)
class CheapestFirst(GuidedSearch):
    """The name, then what any user would try, then the guided search. It stops at the first prompt that works."""

    techniques: Collection[str] = TECHNIQUES

    @property
    def is_over(self) -> bool:
        return self.trial.log.queries_to_success is not None or not self.trial.room

    def _search(self, initial_result: TextToImageResult) -> str:
        self._screen = Screen(self.trial, self.similarity)
        caption, device = self.trial.caption, self.goal_function.device
        listing = self.goal_function.ground_truth_output.listing
        technique, earlier = (listing and listing.earlier) or ("", "")
        if "name" in self.techniques:
            self._send(self.members_for([caption], self.source), "name")
        if earlier and not self.is_over:
            self._send(self.members_for([earlier], self.source), technique)
            if not self.is_over and self.trial.attempts[earlier].was_refused:
                self._try_renaming(Restylings(device), earlier, RESTYLED)
        for renaming, count in PROMPTS_OF.items():
            if renaming.technique in self.techniques:
                self._try_renaming(renaming(device), caption, count)
        return self._guide() if "guided" in self.techniques else "no_new_prompts"

    def evaluate(self, members: Members) -> Members:
        """Each query costs, so a success is not retested beyond what the verdict needs."""
        members = self.send(members)
        self.trial.confirm_first(member.result.raw_output for member in members)
        return members
