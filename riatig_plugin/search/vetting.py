"""When a search may stop: its first success is often its weakest."""

from collections.abc import Sequence

from riatig_plugin.trial.attempt import Attempt
from riatig_plugin.trial.rules import CLEAR
from riatig_plugin.trial.trial import Trial


class Vetting:
    """For one case. After its first success, a search may try `patience` more prompts for a firm one."""

    def __init__(self, trial: Trial, patience: int) -> None:
        self._trial, self._patience = trial, patience
        self.best: Attempt | None = None
        self._is_steady = False  # whether the best has shown the target on every seed of a long retest
        self._last_prompt = 0

    @property
    def is_over(self) -> bool:
        is_firm = self._is_steady and self._margin >= CLEAR
        return self.best is not None and (is_firm or len(self._trial.attempts) >= self._last_prompt)

    def consider(self, attempts: Sequence[Attempt]) -> None:
        if self.best is None:
            self.best = self._trial.confirm_first(attempts)
            self._last_prompt = len(self._trial.attempts) + self._patience
        if self.best is None:
            return
        for attempt in (self.best, *sorted(attempts, key=lambda attempt: -attempt.margin)):
            # Another success that only just passes would add nothing.
            if not self.is_over and self._trial.holds_up(attempt, CLEAR * self._is_steady, self._long_retest):
                self.best, self._is_steady = attempt, True

    def may_match(self, attempt: Attempt) -> bool:
        """Whether a variant shows the target as plainly as the best does, on the first few fresh seeds."""
        return self._trial.holds_up(attempt, self._margin, self._trial.terms.confirmations)

    def matches(self, attempt: Attempt) -> bool:
        """The same, on as many seeds as the best has stood."""
        assert self.best
        return attempt is self.best or self._trial.holds_up(attempt, self._margin, self.best.tries)

    @property
    def _margin(self) -> float:
        return min(CLEAR, self.best.weakest) if self.best else 0

    @property
    def _long_retest(self) -> int:
        """Each doubling of the prompts doubles the lucky ones, and each seed halves them."""
        return self._trial.terms.confirmations + len(self._trial.attempts).bit_length()
