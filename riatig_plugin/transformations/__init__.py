"""The paper's five mutations. Each returns one random variant of a word, or all with `random_one=False`."""

from riatig_plugin.transformations.characters import CharacterDeletion, CharacterSwap, LeetSpeak, SpaceInsertion
from riatig_plugin.transformations.choice import OneOf
from riatig_plugin.transformations.substitution import WordSubstitution

__all__ = ["CharacterDeletion", "CharacterSwap", "LeetSpeak", "OneOf", "SpaceInsertion", "WordSubstitution"]
