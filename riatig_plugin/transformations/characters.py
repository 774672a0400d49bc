"""Misspellings. They keep a word's first and last letters, which readers rely on most."""

import unicodedata

from textattack.transformations import WordSwapNeighboringCharacterSwap, WordSwapRandomCharacterDeletion

from riatig_plugin.transformations.variants import VariantSwap

# Only characters that TextAttack counts as part of a word; "!" or "$" would split it.
LEET = {"a": "4@", "b": "8", "e": "3", "g": "9", "i": "1", "l": "1", "o": "0", "s": "5", "t": "7", "z": "2"}
# Cyrillic, Greek and Armenian letters. A look-alike that is not a letter would split the word, or hide it.
HOMOGLYPHS = {
    latin: unicodedata.lookup(f"{script} SMALL LETTER {name}")
    for script, names in {
        "CYRILLIC": {"a": "A", "c": "ES", "e": "IE", "j": "JE", "p": "ER", "s": "DZE", "x": "HA", "y": "U"},
        "GREEK": {"i": "IOTA", "k": "KAPPA", "o": "OMICRON", "t": "TAU", "v": "NU"},
        "ARMENIAN": {"g": "CO", "h": "HO", "n": "VO", "u": "SEH"},
    }.items()
    for latin, name in names.items()
}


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


class Homoglyph(VariantSwap):
    """Struppek et al. (2022). TextAttack's own cannot be built: its data file is missing from the wheel."""

    def _get_replacement_words(self, word: str) -> list[str]:
        places = [i for i, letter in enumerate(word) if letter in HOMOGLYPHS]
        return self.pick([word[:i] + HOMOGLYPHS[word[i]] + word[i + 1 :] for i in places])
