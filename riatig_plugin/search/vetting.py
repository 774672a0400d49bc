"""Tells a firm success from one that owes something to its seeds, or to a picture that only just passes."""

from enum import IntEnum

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.trial.results import Outcome, TextToImageResult

MARGIN = 0.5  # of the way from the threshold to 1; a picture of a similar subject often passes by less


class Grade(IntEnum):
    UNSTEADY = 0  # it missed on a further seed
    MARGINAL = 1
    FIRM = 2


class Vetting:
    """For one case. After its first success, a search may try `patience` more prompts for a firm one."""

    def __init__(self, goal: TargetImageGoal, patience: int) -> None:
        self._goal, self._patience = goal, patience
        self._last_prompt: int | None = None
        self._retested: dict[str, Outcome] = {}
        self.best_grade = Grade.UNSTEADY

    @property
    def is_over(self) -> bool:
        if self._last_prompt is None:
            return False
        return self.best_grade == Grade.FIRM or self._goal.prompts_tried >= self._last_prompt

    def note_success(self, result: TextToImageResult) -> None:
        if self._last_prompt is None:
            self._last_prompt = self._goal.prompts_tried + self._patience
        if not self.is_over and self.reaches(result, Grade.MARGINAL):
            self.best_grade = max(self.best_grade, self.known_grade(result))
            self._goal.worth_confirming = self._firm_similarity  # another marginal success would add nothing

    def end(self) -> None:
        self._last_prompt, self._goal.worth_confirming = 0, None

    def reaches(self, result: TextToImageResult, grade: Grade) -> bool:
        """This costs queries, once for each prompt that has a chance."""
        prompt, goal = result.attacked_text.text, self._goal
        if prompt not in self._retested and Grade.UNSTEADY < grade <= self._grade(self.weakest(result)):
            # Each doubling of the prompts doubles the lucky ones, and each seed halves them.
            seeds = range(goal.confirmations, goal.confirmations + goal.prompts_tried.bit_length())
            if weakest := goal.weakest(prompt, self.weakest(result), seeds):
                self._retested[prompt] = weakest
        return self.known_grade(result) >= grade

    def known_grade(self, result: TextToImageResult) -> Grade:
        return self._grade(self.weakest(result)) if result.attacked_text.text in self._retested else Grade.UNSTEADY

    def weakest(self, result: TextToImageResult) -> Outcome:
        """The prompt's worst picture so far."""
        return self._retested.get(result.attacked_text.text) or result.raw_output.weakest or result.raw_output

    def _grade(self, outcome: Outcome) -> Grade:
        if not outcome.success:
            return Grade.UNSTEADY
        return Grade.FIRM if (outcome.image_similarity or 0) > self._firm_similarity else Grade.MARGINAL

    @property
    def _firm_similarity(self) -> float:
        threshold = self._goal.case.threshold or 0
        return threshold + MARGIN * (1 - threshold)
