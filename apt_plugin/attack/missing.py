"""Words for the parts of a method that a surrogate cannot take. A report repeats them, without PyTorch."""

from collections.abc import Sequence


def describe_missing(parts: Sequence[str]) -> str:
    return f"A surrogate has hooks, is training or cannot be traced, so the attack on it lacks {' and '.join(parts)}."
