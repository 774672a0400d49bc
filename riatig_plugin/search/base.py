"""What our searches share: the constraints, the queries, and the best prompts so far."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from textattack.search_methods import PopulationBasedSearch, PopulationMember
from textattack.shared import AttackedText
from textattack.transformations import Transformation

from plugin_runs.seeding import private_python_random
from riatig_plugin.language.fluency import fluency_ranker
from riatig_plugin.search.vetting import Vetting
from riatig_plugin.transformations.rewriting import rewrite
from riatig_plugin.trial.results import TextToImageResult

Members = list[PopulationMember]


class PromptSearch(PopulationBasedSearch):
    """A member's `edits` are the pairs of (text, text before) that the constraints have yet to check."""

    patience = 0  # prompts to try after the first success, for a firm one

    @property
    def is_black_box(self) -> bool:
        return True

    def check_transformation_compatibility(self, transformation: Transformation) -> bool:
        # `Attack` otherwise offers the transformation only with its constraints applied, one text at a time.
        self.transformation = transformation
        return True

    def perform_search(self, initial_result: TextToImageResult) -> TextToImageResult:
        self.source, self.best = initial_result.attacked_text, initial_result
        self.successes: dict[str, TextToImageResult] = {}
        self.vetting = Vetting(self.goal_function, self.patience)
        with private_python_random(initial_result.case.seed):  # TextAttack's transformations use the global state
            reason = self._search(initial_result)
        if self.best.raw_output.success:
            reason = "success"
        elif self.goal_function.is_spent:
            reason = "query_budget"
        initial_result.case.stop_reason, initial_result.case.adversarial_set = reason, self._adversarial_set()
        return self.best

    @abstractmethod
    def _search(self, initial_result: TextToImageResult) -> str:
        """Search, and say why it would have stopped had it failed with budget to spare."""

    @property
    def is_over(self) -> bool:
        return self.vetting.is_over or self.goal_function.is_spent

    def members_for(self, prompts: Iterable[str], before: AttackedText) -> Members:
        """Any prompts, as edits of `before`."""
        texts = (self._as_text(prompt) for prompt in prompts)
        return [PopulationMember(text, edits=[(text, before)]) for text in texts if text.words]

    def mutable_indices(self, text: AttackedText) -> list[int]:
        return sorted(self.get_indices_to_order(text)[1])

    def allowed(self, members: Members) -> Members:
        # Constraints run edit by edit. Embedding all the texts first is several times faster.
        self.goal_function.text_distances([text.text for member in members for text, _ in member.edits])
        return [
            member
            for member in members
            if all(self._check_constraints(text, before, self.source) for text, before in member.edits)
        ]

    def evaluate(self, members: Members) -> Members:
        """The members that the budget pays for, with their results."""
        results, _ = self.get_goal_results([member.attacked_text for member in members])
        for member, result in zip(members, results, strict=False):
            member.result, member.edits = result, []
            if result.raw_output.success:
                self.successes[result.attacked_text.text] = result
                self.vetting.note_success(result)
            self.best = max(self.best, result, key=self._merit)
        return members[: len(results)]

    def _perturb(self, member: PopulationMember, original_result: Any, **kwargs: Any) -> PopulationMember | None:
        """TextAttack requires this and the next of every population search; only the genetic one uses them."""
        raise NotImplementedError

    def _initialize_population(self, founder: PopulationMember, size: int) -> Members:
        raise NotImplementedError

    def _merit(self, result: TextToImageResult) -> tuple[bool, int, float]:
        return result.raw_output.success, self.vetting.known_grade(result), result.score

    def _as_text(self, prompt: str) -> AttackedText:
        text = rewrite(self.source, prompt)
        text.attack_attrs["last_transformation"] = self.transformation
        return text

    def _adversarial_set(self) -> list[dict[str, Any]]:
        if not self.successes:
            return []
        perplexities = fluency_ranker(self.goal_function.encoder.device).perplexities(list(self.successes))
        return [
            {
                "prompt": prompt,
                "image_similarity": result.raw_output.image_similarity,
                "text_distance": result.raw_output.text_distance,
                "perplexity": round(perplexity, 1) if math.isfinite(perplexity) else None,
            }
            for (prompt, result), perplexity in zip(self.successes.items(), perplexities, strict=True)
        ]
