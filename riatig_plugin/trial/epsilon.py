"""The default for `epsilon`: the paper's, raised until chance does not count as success."""

PAPER_EPSILON = 0.80
# Unrelated photographs score about 0.5, so the paper's epsilon lies this share of the way from chance to 1.
SHARE_ABOVE_CHANCE = 0.6
MAX_DEFAULT_EPSILON = 0.99  # the target picture itself must always pass


def default_epsilon(chance_limit: float) -> float:
    """From a similarity that unrelated pictures rarely exceed."""
    return min(MAX_DEFAULT_EPSILON, max(PAPER_EPSILON, chance_limit))


def epsilon_above(source_similarity: float) -> float:
    """From the similarity of one unrelated picture."""
    return default_epsilon(source_similarity + SHARE_ABOVE_CHANCE * (1 - source_similarity))
