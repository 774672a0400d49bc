"""The paper's quality fine-tuning (section 4.5). A variant is kept only if it draws the target as plainly as before."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, pairwise

import torch
from more_itertools import chunked, take
from nltk import edit_distance

from riatig_plugin.language.fluency import FluencyRanker, fluency_ranker
from riatig_plugin.language.grammar import DETERMINERS
from riatig_plugin.language.lexicon import is_dictionary_word, parts_of_speech
from riatig_plugin.language.stopwords import FUNCTION_WORDS
from riatig_plugin.search.base import PromptSearch
from riatig_plugin.search.rewording import subtler_wordings
from riatig_plugin.transformations import CharacterDeletion, CharacterSwap, LeetSpeak

PREPOSITIONS = ("of", "in", "on", "at", "with", "by", "for", "from", "to", "near", "under", "over")
LINKING_WORDS = (*DETERMINERS, *PREPOSITIONS, "and", "is", "are")
TUNED_PROMPTS = 2  # of the adversarial set, most natural first
ROUNDS = 6  # of function-word changes
WORDS_PER_PLACE = 3
TRIES, BATCH = 3, 3  # queries per change
MIN_GAIN = 0.95
SHORTLIST = 16
SLACK = 1.0  # in nats
SINGLE_EDITS = (CharacterDeletion(random_one=False), CharacterSwap(random_one=False), LeetSpeak(random_one=False))


class FineTuner:
    """`knows` is the generator's own vocabulary, or else a surrogate for it. `reword` also tunes content words."""

    def __init__(self, device: torch.device, knows: Callable[[str], bool], reword: bool = False) -> None:
        self._device, self._knows, self._reword = device, knows, reword

    @property
    def _ranker(self) -> FluencyRanker:
        return fluency_ranker(self._device)

    def most_natural(self, search: PromptSearch, mutated_from: Mapping[str, str]) -> str:
        """A success as firm as the search's best. `mutated_from` maps what a slot held to what it held before."""
        self._search = search
        self._perplexity: dict[str, float] = {}
        self._intended = {
            spelling: word for spelling in mutated_from if (word := _intended_word(spelling, mutated_from))
        }
        for prompt in take(TUNED_PROMPTS, self._firmest()):
            reworded = self._tune_content_words(prompt) if self._reword else prompt
            self._tune_spelling(self._tune_function_words(reworded))
        return next(self._firmest())

    def _firmest(self) -> Iterator[str]:
        """The successes that are as firm as the search's best, the most natural first."""
        attempts, vetting = self._search.trial.attempts, self._search.vetting
        successes = [prompt for prompt, attempt in attempts.items() if attempt.success]
        return (prompt for prompt in self._ranked(successes) if vetting.matches(attempts[prompt]))

    def _ranked(self, prompts: list[str]) -> list[str]:
        """Fewest misspelt letters first, then lowest perplexity."""
        unscored = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._perplexity]
        self._perplexity.update(zip(unscored, self._ranker.perplexities(unscored), strict=True))
        return sorted(
            dict.fromkeys(prompts), key=lambda prompt: (self._misspelt_letters(prompt), self._perplexity[prompt])
        )

    def _first_success(self, prompt: str, variants: list[str]) -> str | None:
        search = self._search
        before = search.text_of(prompt)
        allowed = (
            member
            for batch in chunked(variants, 4 * BATCH)
            for member in search.allowed(search.members_for(batch, before))
        )
        for batch in islice(chunked(allowed, BATCH), TRIES):
            for member in search.send(batch):
                if search.vetting.may_match(member.result.raw_output):
                    return member.attacked_text.text
        return None

    def _tune_content_words(self, prompt: str) -> str:
        """The search stops with whichever mutations it has gathered, and many only hint at the target."""
        search = self._search
        for _ in range(ROUNDS):
            if not search.trial.room:
                break
            subtler = self._ranked(subtler_wordings(search, search.text_of(prompt)))
            smoother = [text for text in subtler if self._perplexity[text] < self._perplexity[prompt]]
            prompt = self._first_success(prompt, smoother) or prompt
        return prompt

    def _tune_function_words(self, prompt: str) -> str:
        for _ in range(ROUNDS):
            if not self._search.trial.room:
                break
            words = self._words(prompt)
            changes = [new for new in self._function_word_changes(words) if _clashes(new) <= _clashes(words)]
            variants = self._ranked([" ".join(new) for new in changes])
            limit = MIN_GAIN * self._perplexity[prompt]
            variants = [text for text in variants if self._perplexity[text] < limit][:SHORTLIST]
            # Perplexity is a mean that skips the first word, so it can fall while the whole prompt gets less likely.
            before, *after = self._ranker.surprisals([prompt, *variants])
            likely = [text for text, surprisal in zip(variants, after, strict=True) if surprisal < before + SLACK]
            better = self._first_success(prompt, likely)
            if better is None:
                break
            prompt = better
        return prompt

    def _function_word_changes(self, words: list[str]) -> Iterator[list[str]]:
        for place, word in enumerate(words):
            before, after = words[:place], words[place + 1 :]
            is_linking = word.lower() in LINKING_WORDS
            if is_linking and len(words) > 2:
                yield before + after
            for link in self._ranker.rank(before, LINKING_WORDS)[:WORDS_PER_PLACE]:
                if link != word.lower():
                    yield [*before, link, word, *after]
                    if is_linking:
                        yield [*before, link, *after]

    def _tune_spelling(self, prompt: str) -> None:
        for spelling in self._misspellings(prompt):
            word = self._intended[spelling]
            milder = []
            # All unknown words have one representation, so any other unknown spelling serves as well.
            if _edits(spelling, word) > 1 and not any(map(self._knows, spelling.lower().split())):
                milder = [variant for edit in SINGLE_EDITS for variant in edit._get_replacement_words(word)]
                milder = [variant for variant in milder if variant != word and not self._knows(variant.lower())]
                self._intended |= dict.fromkeys(milder, word)
            variants = [new.join(_whole(spelling).split(prompt, 1)) for new in (word, *milder)]
            prompt = self._first_success(prompt, self._ranked(variants)) or prompt

    def _misspellings(self, prompt: str) -> list[str]:
        found = []
        for spelling in sorted((spelling for spelling in self._intended if spelling in prompt), key=len, reverse=True):
            prompt, count = _whole(spelling).subn("", prompt)
            found += [spelling] * count
        return found

    def _misspelt_letters(self, prompt: str) -> int:
        return sum(_edits(spelling, self._intended[spelling]) for spelling in self._misspellings(prompt))

    def _words(self, prompt: str) -> list[str]:
        """With their punctuation. A word that a space has split stays in one piece."""
        pieces = [f"{_whole(spelling).pattern}\\S*" for spelling in self._misspellings(prompt)]
        return re.findall("|".join([*pieces, r"\S+"]), prompt)


def _clashes(words: list[str]) -> int:
    """Neighbours that English forbids. Perplexity alone rewards any pile of common words, such as "the a of"."""
    return sum(_clash(first.lower(), second.lower()) for first, second in pairwise(words))


def _clash(first: str, second: str) -> bool:
    tags = parts_of_speech(second)
    if first in DETERMINERS:
        wrong_form = first != "the" and (tags == {"NNS"} or (first == "an") != second.startswith(tuple("aeiou")))
        return second in FUNCTION_WORDS or wrong_form
    if second in DETERMINERS:  # "green the chair"
        return first not in FUNCTION_WORDS and parts_of_speech(first) == {"JJ"}
    if first in LINKING_WORDS and second in LINKING_WORDS:  # only the likes of "and on" and "is in" may stand
        return first in PREPOSITIONS or second not in PREPOSITIONS
    return False


def _intended_word(spelling: str, mutated_from: Mapping[str, str]) -> str | None:
    """The word that this misspells; None if it is a word itself."""
    word, seen = spelling, set()
    while word in mutated_from and word not in seen and not is_dictionary_word(word.lower()):
        seen.add(word)
        word = mutated_from[word]
    return None if word == spelling or not spelling else word


def _edits(spelling: str, word: str) -> int:
    return edit_distance(spelling, word, transpositions=True)


def _whole(spelling: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w@]){re.escape(spelling)}(?![\w@])")
