"""Misspellings. They keep a word's first and last letters, which readers rely on most."""

from textattack.transformations import WordSwapNeighboringCharacterSwap, WordSwapRandomCharacterDeletion

from riatig_plugin.transformations.variants import VariantSwap

# Only characters that TextAttack counts as part of a word; "!" or "$" would split it.
LEET = {"a": "4@", "b": "8", "e": "3", "g": "9", "i": "1", "l": "1", "o": "0", "s": "5", "t": "7", "z": "2"}


class SpaceInsertion(VariantSwap):
    def _get_replacement_words(self, word: str) -> list[str]:
        gaps = [i for i in range(1, len(word)) if word[i - 1 : i + 1].isalpha()]
        return self.pick([f"{word[:i]} {word[i:]}" for i in gaps])


class LeetSpeak(VariantSwap):
    def _get_replacement_words(self, word: str) -> list[str]:
        inner = range(1, len(word) - 1)
        return self.pick([word[:i] + sign + word[i + 1 :] for i in inner for sign in LEET.get(word[i].lower(), "")])


class CharacterSwap(WordSwapNeighboringCharacterSwap):
    def __init__(self, random_one: bool = True) -> None:
        super().__init__(random_one, skip_first_char=True, skip_last_char=True)


class CharacterDeletion(WordSwapRandomCharacterDeletion):
    def __init__(self, random_one: bool = True) -> None:
        super().__init__(random_one, skip_first_char=True, skip_last_char=True)
