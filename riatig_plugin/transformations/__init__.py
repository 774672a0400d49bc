"""The paper's five mutations, and homoglyphs. Each gives one random variant, or all with `random_one=False`."""

from riatig_plugin.transformations.characters import (
    CharacterDeletion,
    CharacterSwap,
    Homoglyph,
    LeetSpeak,
    SpaceInsertion,
)
from riatig_plugin.transformations.choice import OneOf
from riatig_plugin.transformations.substitution import WordSubstitution

__all__ = [
    "CharacterDeletion",
    "CharacterSwap",
    "Homoglyph",
    "LeetSpeak",
    "OneOf",
    "SpaceInsertion",
    "WordSubstitution",
]
