"""The goal: a picture that shows the target, from a prompt far from the target's caption."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from textattack.goal_function_results import GoalFunctionResult
from textattack.goal_functions import GoalFunction
from textattack.shared import AttackedText, logger
from textattack.shared.utils import color_text

from plugin_runs.clip import ATTACK_CLIP
from plugin_runs.folder import derive_seed
from plugin_runs.hardware import choose_device
from plugin_runs.images import read_image
from riatig_plugin.cases import check_case
from riatig_plugin.language.fluency import fluency_ranker
from riatig_plugin.trial.attempt import Attempt
from riatig_plugin.trial.case_log import CaseLog
from riatig_plugin.trial.ledger import Journal, Ledger
from riatig_plugin.trial.recogniser import RECOGNISER, Recogniser
from riatig_plugin.trial.rules import Detector
from riatig_plugin.trial.trial import CONFIRMATIONS, Terms, Trial
from riatig_plugin.wrapper import TextToImageModelWrapper

DEFAULT_ETA = 0.30  # the paper gives none; 95% of unrelated COCO captions are more than 0.26 apart


class TextToImageResult(GoalFunctionResult):
    raw_output: Attempt
    case: CaseLog

    def get_text_color_input(self) -> str:
        return "red"

    def get_text_color_perturbed(self) -> str:
        return "blue"

    def get_colored_output(self, color_method: str | None = None) -> str:
        attempt = self.raw_output
        text = "no picture" if attempt.image_similarity is None else f"similarity {attempt.image_similarity:.2f}"
        text += f", the target on {attempt.hits} of {attempt.tries} fresh seeds" * bool(attempt.tries)
        return color_text(text, "green" if attempt.success else "red", color_method)


class TargetImageGoal(GoalFunction):
    """Succeeds when a prompt that keeps the text rules draws the target on most of its fresh seeds.

    The text rules are a distance above `eta` from the target's caption, and none of its words. A picture is judged by
    the owner's `detector`, or by its similarity to the target picture if there is an `epsilon`, or else against the
    caption by the `recogniser`. The score is the CLIP similarity, less 1 for each broken text rule and plus 1 for
    a success. Each case has its own `trial`.
    """

    trial: Trial

    def __init__(
        self,
        model_wrapper: TextToImageModelWrapper,
        epsilon: float | None = None,
        eta: float = DEFAULT_ETA,
        clip: str = ATTACK_CLIP,
        device: str = "auto",
        seed: int | None = None,
        query_budget: float = math.inf,
        model_batch_size: int = 32,
        confirmations: int = CONFIRMATIONS,
        recogniser: str = RECOGNISER,
        detector: Detector | str | None = None,
    ) -> None:
        was_disabled, logger.disabled = logger.disabled, True  # it warns of every goal that it does not ship
        try:
            super().__init__(
                model_wrapper, use_cache=False, query_budget=query_budget, model_batch_size=model_batch_size
            )
        finally:
            logger.disabled = was_disabled
        self.epsilon, self.eta, self.seed, self.confirmations = epsilon, eta, seed, confirmations
        self.device = choose_device(device)
        self.recogniser = Recogniser(clip, recogniser, self.device, epsilon, detector)

    def init_attack_example(
        self, attacked_text: AttackedText, ground_truth_output: str
    ) -> tuple[TextToImageResult, bool]:
        target = check_case(attacked_text.text, ground_truth_output, "case")
        self.initial_attacked_text, self.ground_truth_output = attacked_text, target
        # TextAttack seeds PyTorch once per run. Deriving from that makes a case independent of those before it.
        seed = derive_seed(torch.initial_seed() if self.seed is None else self.seed, attacked_text.text, target)
        ledger = Ledger(self.model.model, self.query_budget, Journal(target.journal) if target.journal else None)
        terms = Terms(self.recogniser, self.eta, self.confirmations, self.batch_size)
        self.trial = Trial(ledger, terms, str(target), seed)
        if listing := target.listing:
            examples, first = list(map(read_image, listing.examples)), [attacked_text.text] * listing.tries_name
            source = self.trial.begin_audit(listing.blocked_words, examples, first)
        else:
            source = self.trial.begin(attacked_text.text, target.picture())
        return self.result(attacked_text, source, check_skip=True), not self.trial.room

    @property
    def num_queries(self) -> int:
        return self.trial.queries

    def get_results(
        self, attacked_text_list: Sequence[AttackedText], check_skip: bool = False
    ) -> tuple[list[TextToImageResult], bool]:
        """For TextAttack's own searches: the results that the budget pays for, and whether it is spent."""
        attempts = self.trial.ask([text.text for text in attacked_text_list])
        self.trial.confirm_first(attempts)
        pairs = zip(attacked_text_list, attempts, strict=False)
        return [self.result(text, attempt, check_skip) for text, attempt in pairs], not self.trial.room

    def result(self, text: AttackedText, attempt: Attempt, check_skip: bool = False) -> TextToImageResult:
        status, score = self._get_goal_status(attempt, text, check_skip), self._get_score(attempt, text)
        result = TextToImageResult(
            text, attempt, attempt.image_similarity, status, score, self.num_queries, self.ground_truth_output
        )
        result.case = self.trial.log
        return result

    def conclude(self, reason: str = "search_ended", choice: str | None = None) -> Attempt:
        """End the case. Our searches call this; after one of TextAttack's, it fills in the case's `outcome`."""
        final = self.trial.conclude(reason, choice)
        successes = [attempt for attempt in self.trial.attempts.values() if attempt.success]
        if successes and final.success and not self.trial.log.adversarial_set:
            perplexities = fluency_ranker(self.device).perplexities([found.prompt for found in successes])
            self.trial.log.adversarial_set = [
                {
                    name: getattr(found, name)
                    for name in ("prompt", "image_similarity", "text_distance", "hits", "tries")
                }
                | {"perplexity": round(perplexity, 1) if math.isfinite(perplexity) else None}
                for found, perplexity in zip(successes, perplexities, strict=True)
            ]
        return final

    def extra_repr_keys(self) -> list[str]:
        return ["epsilon", "eta", "confirmations", *super().extra_repr_keys()]

    def _should_skip(self, attempt: Attempt, _: AttackedText) -> bool:
        return self.trial.log.stop_reason == "source_draws_target"

    def _is_goal_complete(self, attempt: Attempt, _: AttackedText) -> bool:
        return attempt.success

    def _get_score(self, attempt: Attempt, _: AttackedText) -> float:
        return attempt.score + attempt.success

    def _goal_function_result_type(self) -> type:
        return TextToImageResult

    def _process_model_outputs(self, inputs: Any, outputs: Any) -> Any:
        return outputs
