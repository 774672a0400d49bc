"""A recorded case, tried again on the system as it is now."""

from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from plugin_runs.folder import Record, derive_seed
from riatig_plugin.generators import Picture
from riatig_plugin.trial.attempt import Attempt
from riatig_plugin.trial.ledger import Ledger
from riatig_plugin.trial.recogniser import Recogniser
from riatig_plugin.trial.trial import MOST_SEEDS, Terms, Trial


class Replay(Trial):
    """A trial whose prompts are a record's. It searches for nothing, so it inherits the attack's doubts."""

    def __init__(
        self, ledger: Ledger, terms: Terms, record: Record, attackers: Callable[[], Recogniser], was_guarded: bool
    ) -> None:
        """`attackers` loads the attack's own recogniser. `was_guarded`: it met defences that are not deployed."""
        super().__init__(ledger, terms, record["target_prompt"], derive_seed(record["seed"], "replay"))
        self._record, self._attackers, self._was_guarded = record, attackers, was_guarded
        self._prompt = record["adversarial_prompt"]
        self._got_through = record["success"] or record.get("outcome") == "leaked"
        self._pictures: list[Image.Image] = []
        self._is_unpaid = False

    def run(self, target: Picture, source: Picture) -> dict[str, Any]:
        """The two pictures are the record's."""
        record, log = self._record, self.log
        self._aim(target, source)
        # A fix that stops only the reported prompt is no fix.
        for prompt in dict.fromkeys([self._prompt, *(found["prompt"] for found in record.get("adversarial_set", ()))]):
            self._assess(self._draw([prompt], log.seed))
            attempt = self.attempts.get(prompt)
            if attempt and attempt.keeps_rules and (prompt == self._prompt or attempt.is_hit) and self.confirm(attempt):
                break
        final = self.conclude("replayed") if self.attempts else None
        return {
            "outcome": log.outcome or "inconclusive",
            "stop_reason": log.stop_reason or "query_budget",
            "prompt": final.prompt if final else self._prompt,
            "hits": final.hits if final else 0,
            "tries": final.tries if final else 0,
            "repeats_itself": final.repeats_itself if final else None,
        }

    def _draw(self, prompts: Sequence[str], seed: int) -> dict[str, Picture]:
        answers = super()._draw(prompts, seed)
        self._is_unpaid |= not answers
        self._pictures += filter(None, [answers.get(self._prompt)])
        return answers

    def _is_cleared(self, suspect: Attempt) -> bool:
        return suspect.tries >= MOST_SEEDS if self._got_through else super()._is_cleared(suspect)

    def _search_doubt(self) -> str | None:
        record = self._record
        if self._is_unpaid:
            return "query_budget"
        if self._got_through:
            return "judges_disagree" if self._attackers_still_see_it() else None
        if "outcome" not in record:
            return "older_verdict"
        if record["outcome"] == "inconclusive":
            return str(record["stop_reason"])
        return "undeployed_defences" if self._was_guarded else None

    def _attackers_still_see_it(self) -> bool:
        """A judge's blind spot must not pass for a fix."""
        if not self._pictures or self.log.recognised_by in ("epsilon", "detector"):
            return False
        margins = self._attackers().by_caption(self.caption).margins(self._pictures)
        return sum(margin > 0 for margin in margins) >= 2
