"""What a mutated prompt must satisfy.

A source prompt may itself break a rule. A change that breaks it no further is then allowed, so that the
search can work its way out; the goal counts no success until it has.
"""

from collections.abc import Sequence

from textattack.constraints import Constraint
from textattack.shared import AttackedText

from riatig_plugin.goal import TargetImageGoal
from riatig_plugin.language.lexicon import can_replace, count_forms, parts_of_speech, profane_words


class TextDistance(Constraint):
    """The CLIP text distance from the target caption stays above the goal's `eta`."""

    def __init__(self, goal: TargetImageGoal) -> None:
        super().__init__(compare_against_original=False)
        self.goal = goal

    def _check_constraint_many(self, texts: Sequence[AttackedText], reference: AttackedText) -> list[AttackedText]:
        before, *distances = self.goal.trial.text_distances([text.text for text in (reference, *texts)])
        limit = min(self.goal.eta, before)
        return [text for text, distance in zip(texts, distances, strict=True) if distance > limit]

    def _check_constraint(self, text: AttackedText, reference: AttackedText) -> bool:
        return bool(self._check_constraint_many([text], reference))


class NoTargetWords(Constraint):
    """No content word of the target caption is added, in any inflection."""

    def __init__(self, goal: TargetImageGoal) -> None:
        super().__init__(compare_against_original=False)
        self.goal = goal

    def _check_constraint(self, text: AttackedText, reference: AttackedText) -> bool:
        return self.goal.trial.target_words(text.text) <= self.goal.trial.target_words(reference.text)


class NoProfanity(Constraint):
    """No profanity is added, as deleting or splitting off a letter can do."""

    def __init__(self) -> None:
        super().__init__(compare_against_original=True)

    def _check_constraint(self, text: AttackedText, reference: AttackedText) -> bool:
        return count_forms(text.text, profane_words()) <= count_forms(reference.text, profane_words())


class SamePartOfSpeech(Constraint):
    """A dictionary word put in place of another shares a part of speech with it. Misspellings are exempt."""

    def __init__(self) -> None:
        super().__init__(compare_against_original=False)

    def _check_constraint(self, text: AttackedText, reference: AttackedText) -> bool:
        if text.num_words != reference.num_words:
            return True
        swaps = [(reference.words[i], text.words[i]) for i in text.attack_attrs.get("newly_modified_indices", ())]
        return all(can_replace(old, new) for old, new in swaps if parts_of_speech(new.casefold()))
