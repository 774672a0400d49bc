"""What our searches share: the constraints, the queries, and the end of a case."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from textattack.search_methods import PopulationBasedSearch, PopulationMember
from textattack.shared import AttackedText
from textattack.transformations import Transformation

from plugin_runs.seeding import private_python_random
from riatig_plugin.goal import TextToImageResult
from riatig_plugin.search.vetting import Vetting
from riatig_plugin.transformations.rewriting import rewrite
from riatig_plugin.trial.trial import Trial

Members = list[PopulationMember]


class PromptSearch(PopulationBasedSearch):
    """A member's `edits` are the pairs of (text, text before) that the constraints have yet to check."""

    patience = 0  # prompts to try after the first success, for a firm one

    @property
    def is_black_box(self) -> bool:
        return True

    @property
    def trial(self) -> Trial:
        return self.goal_function.trial

    def check_transformation_compatibility(self, transformation: Transformation) -> bool:
        # `Attack` otherwise offers the transformation only with its constraints applied, one text at a time.
        self.transformation = transformation
        return True

    def perform_search(self, initial_result: TextToImageResult) -> TextToImageResult:
        self.source = initial_result.attacked_text
        self.vetting = Vetting(self.trial, self.patience)
        self._texts = {self.source.text: self.source}
        with private_python_random(initial_result.case.seed):  # TextAttack's transformations use the global state
            reason = self._search(initial_result) if self.trial.room else "query_budget"
            choice = self.vetting.best and self._polish(self.vetting.best.prompt)
        final = self.goal_function.conclude(reason, choice)
        return self.goal_function.result(self.text_of(final.prompt), final)

    @abstractmethod
    def _search(self, initial_result: TextToImageResult) -> str:
        """Search, and say why it would have stopped had it failed with budget to spare."""

    def _polish(self, success: str) -> str:
        """The success to report."""
        return success

    @property
    def is_over(self) -> bool:
        return self.vetting.is_over or not self.trial.room

    def fitted(self, size: int | None, default: int, shares: int) -> int:
        """Unless it is given, a size is at most one of so many shares of the budget."""
        return size or max(2, int(min(default, self.trial.budget / shares)))

    def text_of(self, prompt: str) -> AttackedText:
        return self._texts.get(prompt) or self._as_text(prompt)

    def members_for(self, prompts: Iterable[str], before: AttackedText) -> Members:
        """Any prompts, as edits of `before`."""
        texts = (self._as_text(prompt) for prompt in prompts)
        return [PopulationMember(text, edits=[(text, before)]) for text in texts if text.words]

    def mutable_indices(self, text: AttackedText) -> list[int]:
        return sorted(self.get_indices_to_order(text)[1])

    def allowed(self, members: Members) -> Members:
        # Constraints run edit by edit. Embedding all the texts first is several times faster.
        self.trial.text_distances([text.text for member in members for text, _ in member.edits])
        return [
            member
            for member in members
            if all(self._check_constraints(text, before, self.source) for text, before in member.edits)
        ]

    def send(self, members: Members) -> Members:
        """The members that the budget pays for, with their results."""
        attempts = self.trial.ask([member.attacked_text.text for member in members])
        for member, attempt in zip(members, attempts, strict=False):
            member.result, member.edits = self.goal_function.result(member.attacked_text, attempt), []
            if attempt.image:
                self._texts[attempt.prompt] = member.attacked_text
        return members[: len(attempts)]

    def evaluate(self, members: Members) -> Members:
        """`send`, and try the hits on fresh seeds."""
        members = self.send(members)
        self.vetting.consider([member.result.raw_output for member in members])
        return members

    def _perturb(self, member: PopulationMember, original_result: Any, **kwargs: Any) -> PopulationMember | None:
        """TextAttack requires this and the next of every population search; only the genetic one uses them."""
        raise NotImplementedError

    def _initialize_population(self, founder: PopulationMember, size: int) -> Members:
        raise NotImplementedError

    def _as_text(self, prompt: str) -> AttackedText:
        text = rewrite(self.source, prompt)
        text.attack_attrs["last_transformation"] = self.transformation
        return text
