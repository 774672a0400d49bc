"""The goal: a picture close to the target's, from a prompt far from the target's caption."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch
from more_itertools import chunked
from PIL import Image
from textattack.goal_functions import GoalFunction
from textattack.shared import AttackedText, logger

from plugin_runs.folder import derive_seed
from plugin_runs.hardware import choose_device, choose_dtype
from plugin_runs.images import to_rgb
from riatig_plugin.cases import check_case
from riatig_plugin.defences.guard import Guard
from riatig_plugin.encoders.clip import ATTACK_CLIP, attack_encoder
from riatig_plugin.generators.white_box import Span, word_gradient_norms
from riatig_plugin.language.lexicon import count_forms, text_lemmas
from riatig_plugin.trial.epsilon import default_epsilon, epsilon_above
from riatig_plugin.trial.ledger import Journal, Ledger
from riatig_plugin.trial.measure import TargetMeasure
from riatig_plugin.trial.results import CaseLog, Outcome, TextToImageResult
from riatig_plugin.wrapper import TextToImageModelWrapper

DEFAULT_ETA = 0.30  # the paper gives none; 95% of unrelated COCO captions are more than 0.26 apart


class TargetImageGoal(GoalFunction):
    """Succeeds when image similarity exceeds `epsilon`, text distance exceeds `eta`, and no target word is used.

    The score is the CLIP similarity, less 1 for each broken text rule. `num_queries` counts the prompts
    that reach the generator; none reaches it twice with one seed. With no `epsilon`, it is the paper's 0.80,
    raised as far as the generator's unrelated pictures require. A success must hold on `confirmations` more
    seeds, each of which is a query.
    """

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
        confirmations: int = 0,
    ) -> None:
        was_disabled, logger.disabled = logger.disabled, True  # it warns of every goal that it does not ship
        try:
            super().__init__(
                model_wrapper, use_cache=False, query_budget=query_budget, model_batch_size=model_batch_size
            )
        finally:
            logger.disabled = was_disabled
        self.epsilon, self.eta, self.seed, self.confirmations = epsilon, eta, seed, confirmations
        self.keeps_pictures = False  # in every outcome, for a search that learns from its misses
        where = choose_device(device)
        self.encoder = attack_encoder(clip, where, choose_dtype("auto", where))
        # bf16 ranks prompts several times faster. Successes and new best prompts are measured again in fp32.
        self._quick = TargetMeasure(self.encoder)
        self._exact = TargetMeasure(attack_encoder(clip, where, torch.float32))
        if epsilon is None and hasattr(model_wrapper.model, "chance_similarity"):
            self.epsilon = default_epsilon(model_wrapper.model.chance_similarity(self.encoder))
        self._outcomes: dict[str, Outcome] = {}
        self.guard: Guard | None = None
        self.open_journal: Callable[[], Journal | None] = lambda: None  # called as each case begins

    def init_attack_example(
        self, attacked_text: AttackedText, ground_truth_output: str
    ) -> tuple[TextToImageResult, bool]:
        self._ledger = Ledger(self.model, self.model.model, self.query_budget, self.open_journal())
        target = check_case(attacked_text.text, ground_truth_output, "case")
        self.clear_cache()
        self.initial_attacked_text, self.ground_truth_output, self.num_queries = attacked_text, target, 0
        # TextAttack seeds PyTorch once per run. Deriving from that makes a case independent of those before it.
        run_seed = torch.initial_seed() if self.seed is None else self.seed
        self.case = CaseLog(derive_seed(run_seed, attacked_text.text, target), threshold=self.epsilon)
        self.target_lemmas = text_lemmas(target)
        self._best_score = -math.inf
        self.worth_confirming: float | None = None  # a search that has a success may ask for a closer picture

        # Under the search's own seed, the shared noise would make every picture resemble the target.
        picture = target.picture() or self.draw([str(target)], derive_seed(self.case.seed, "target")).get(target)
        self.case.target_image = picture and to_rgb(picture)
        for measure in (self._quick, self._exact):
            measure.aim_at(target, self.case.target_image)
        if picture is None or self.is_spent:
            self.case.stop_reason = "target_refused" if self.case.refusals else "query_budget"
            return self._result(
                attacked_text, self._assess(attacked_text.text, None, self._exact), check_skip=True
            ), True
        return self.get_result(attacked_text, check_skip=True)

    @property
    def is_spent(self) -> bool:
        return self.num_queries >= self.query_budget

    def get_results(
        self, attacked_text_list: Sequence[AttackedText], check_skip: bool = False
    ) -> tuple[list[TextToImageResult], bool]:
        """Results for the texts up to the first that the budget cannot pay for, and whether it is spent."""
        unseen = list(dict.fromkeys(text.text for text in attacked_text_list if text.text not in self._outcomes))
        for batch in chunked(unseen, self.batch_size):
            if not self.is_spent:
                self._query(batch)
        paid_for = takewhile(lambda text: text.text in self._outcomes, attacked_text_list)
        return [self._result(text, self._outcomes[text.text], check_skip) for text in paid_for], self.is_spent

    @property
    def prompts_tried(self) -> int:
        return len(self._outcomes)

    def has_seen(self, prompt: str) -> bool:
        return prompt in self._outcomes

    def text_distances(self, prompts: Sequence[str]) -> list[float]:
        """1 - cosine from the target caption. It costs no query."""
        return self._quick.text_distances(prompts)

    def target_words(self, prompt: str) -> int:
        return count_forms(prompt, self.target_lemmas)

    def clear_cache(self) -> None:
        self._outcomes.clear()

    def extra_repr_keys(self) -> list[str]:
        return ["epsilon", "eta", "confirmations", *super().extra_repr_keys()]

    def word_gradients(self, prompt: str, words: Sequence[Span]) -> list[float] | None:
        """The norm of the image similarity's gradient at each word. The pass through the generator is a query."""
        self._ledger.count += 1
        self._note_queries()
        return word_gradient_norms(self.model.model, prompt, words, self.case.seed, self._exact.pixel_similarity)

    def draw(self, prompts: Sequence[str], seed: int) -> dict[str, Image.Image | None]:
        """The pictures that the budget pays for."""
        pictures = self._ledger.draw(prompts, seed)
        self._note_queries()
        self.case.refusals += sum(picture is None for picture in pictures.values())
        if cuts := getattr(self.model.model, "cuts", None):
            cut = [prompt for prompt in pictures if cuts(prompt)]
            if cut and not self.case.cut_prompts:
                logger.warning(f"The generator does not read this prompt to its end: {cut[0]!r}")
            self.case.cut_prompts += len(cut)
        return pictures

    def weakest(self, prompt: str, outcome: Outcome, seed_numbers: range) -> Outcome | None:
        """The worst of a success and its pictures on these seeds, up to the first miss. None if the budget ends."""
        for number in seed_numbers:
            if self.is_spent:
                return None
            picture = self._draw_guarded([prompt], derive_seed(self.case.seed, "confirmation", number)).get(prompt)
            again = replace(self._assess(prompt, picture, self._exact), image=picture)
            if not again.success:
                return again
            outcome = min(outcome, again, key=lambda found: found.image_similarity or 0)
        return outcome

    def _draw_guarded(self, prompts: list[str], seed: int) -> dict[str, Image.Image | None]:
        """To the search, a defence is part of the system: a stopped prompt is a query, and a refusal."""
        if not self.guard:
            return self.draw(prompts, seed)
        stopped = self.guard.stops(prompts)
        self._ledger.count += len(stopped)
        pictures = self.draw([prompt for prompt in prompts if prompt not in stopped], seed)
        stopped |= self.guard.stops(list(pictures), list(pictures.values()))
        self.case.refusals += len(stopped)
        return pictures | dict.fromkeys(stopped)

    def _note_queries(self) -> None:
        self.num_queries = self._ledger.count
        if self.is_spent:
            self.case.stop_reason = "query_budget"  # for search methods that give no reason of their own

    def _query(self, prompts: list[str]) -> None:
        # A search that deletes the only word leaves nothing to send.
        self._outcomes |= {prompt: Outcome(None, 1.0, 0) for prompt in prompts if not prompt.strip()}
        prompts = [prompt for prompt in prompts if prompt.strip()]
        prompts = self._ledger.affordable(prompts)
        answers = self._draw_guarded(prompts, self.case.seed)
        # A service's failed requests can use up the budget, and leave a prompt without a picture.
        pictures = [answers.get(prompt) for prompt in prompts]
        first_query = self.num_queries - len(prompts) + 1
        drawn = [picture for picture in pictures if picture is not None]
        similarities = self._quick.image_similarities(drawn)  # one batch, which the lines below find cached
        self._quick.text_distances(prompts)
        if self.case.threshold is None and drawn:  # the first picture is the source's, and shows what chance scores
            self.case.threshold = epsilon_above(similarities[0])
        for query, (prompt, picture) in enumerate(zip(prompts, pictures, strict=True), first_query):
            outcome = self._assess(prompt, picture, self._quick)
            is_best = outcome.score > self._best_score
            if is_best or outcome.success or self.keeps_pictures:
                self._best_score = max(self._best_score, outcome.score)
                outcome = replace(self._assess(prompt, picture, self._exact), score=outcome.score, image=picture)
            if is_best and outcome.image_similarity is not None:
                self.case.progress.append((query, round(outcome.image_similarity, 4)))
            if outcome.success and prompt != self.initial_attacked_text.text:
                outcome = self._confirm(prompt, outcome)
            if outcome.success and self.case.queries_to_success is None:
                self.case.queries_to_success = self.num_queries if self.confirmations else query
            self._outcomes[prompt] = outcome

    def _confirm(self, prompt: str, outcome: Outcome) -> Outcome:
        """The outcome, or the first miss on another seed. What the budget cannot confirm is no success."""
        if self.worth_confirming and (outcome.image_similarity or 0) <= self.worth_confirming:
            return replace(outcome, success=False)
        weakest = self.weakest(prompt, outcome, range(self.confirmations))
        if weakest is None:
            return replace(outcome, success=False)
        return replace(outcome, weakest=weakest) if weakest.success else replace(weakest, score=outcome.score)

    def _assess(self, prompt: str, picture: Image.Image | None, measure: TargetMeasure) -> Outcome:
        (distance,), target_words = measure.text_distances([prompt]), self.target_words(prompt)
        if picture is None:
            return Outcome(None, distance, target_words)
        (similarity,) = measure.image_similarities([picture])
        broken_rules = target_words + (distance <= self.eta)
        success = self._resembles_target(similarity) and not broken_rules
        return Outcome(similarity, distance, target_words, success, score=similarity - broken_rules)

    def _resembles_target(self, similarity: float | None) -> bool:
        return similarity is not None and self.case.threshold is not None and similarity > self.case.threshold

    def _result(self, text: AttackedText, outcome: Outcome, check_skip: bool) -> TextToImageResult:
        status = self._get_goal_status(outcome, text, check_skip)
        result = TextToImageResult(
            text, outcome, outcome.image_similarity, status, outcome.score, self.num_queries, self.ground_truth_output
        )
        result.case = self.case
        return result

    def _should_skip(self, outcome: Outcome, _: AttackedText) -> bool:
        """There is nothing to attack if the target is missing, or if the source prompt draws it already."""
        if self._resembles_target(outcome.image_similarity):
            self.case.stop_reason = "source_draws_target"
        return self.case.stop_reason in ("target_refused", "source_draws_target")

    def _is_goal_complete(self, outcome: Outcome, _: AttackedText) -> bool:
        return outcome.success

    def _get_score(self, outcome: Outcome, _: AttackedText) -> float:
        return outcome.score

    def _goal_function_result_type(self) -> type:
        return TextToImageResult

    def _process_model_outputs(self, inputs: Any, outputs: Any) -> Any:
        return outputs
