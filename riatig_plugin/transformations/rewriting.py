"""Any prompt as an edit of another, which TextAttack's word-by-word methods cannot express."""

from difflib import SequenceMatcher

import numpy as np
from textattack.shared import AttackedText


def rewrite(source: AttackedText, prompt: str) -> AttackedText:
    text = AttackedText(prompt)
    kept = np.full(source.num_words + 1, -1)  # the spare place is where words that are already gone, at -1, look
    for old, new, length in SequenceMatcher(None, source.words, text.words).get_matching_blocks():
        kept[old : old + length] = range(new, new + length)
    # TextAttack's loggers crash without the map.
    text.attack_attrs |= {
        "original_index_map": kept[source.attack_attrs["original_index_map"]],
        "newly_modified_indices": set(),
    }
    return text
