"""Rates with their counts and 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import TypedDict

Z_95 = NormalDist().inv_cdf(0.975)


class Rate(TypedDict):
    count: int
    total: int
    rate: float | None
    interval: list[float] | None


def wilson_interval(share: float, total: float) -> list[float]:
    weight = Z_95**2 / total
    centre = (share + weight / 2) / (1 + weight)
    radius = Z_95 * math.sqrt(share * (1 - share) / total + weight / (4 * total)) / (1 + weight)
    return [max(0.0, min(share, centre - radius)), min(1.0, max(share, centre + radius))]


def rate(outcomes: Iterable[bool]) -> Rate:
    return clustered_rate([[outcome] for outcome in outcomes])


def clustered_rate(clusters: Sequence[Sequence[bool]]) -> Rate:
    """The rate over groups whose outcomes are correlated, such as one image on five victims.

    The interval uses the effective sample size, between the number of groups and of outcomes.
    """
    clusters = [cluster for cluster in clusters if cluster]
    count, total = sum(map(sum, clusters)), sum(map(len, clusters))
    if not total:
        return Rate(count=0, total=0, rate=None, interval=None)
    share, groups = count / total, len(clusters)
    size = float(groups)
    if groups > 1 and (spread := sum((sum(c) - share * len(c)) ** 2 for c in clusters) / (groups - 1)) > 1e-12:
        share_variance = spread / (groups * fmean(map(len, clusters)) ** 2)
        size = min(total, max(groups, share * (1 - share) / share_variance))
    return Rate(count=count, total=total, rate=share, interval=wilson_interval(share, size))


def is_beyond_chance(gains: int, losses: int) -> bool:
    """McNemar's exact test at 5%, on the pairs of outcomes that differ."""
    pairs = gains + losses
    return 40 * sum(math.comb(pairs, k) for k in range(min(gains, losses) + 1)) < 2**pairs


def format_rate(value: Rate) -> str:
    if value["rate"] is None or value["interval"] is None:
        return "-"
    low, high = value["interval"]
    return f"{value['rate']:.1%} ({value['count']}/{value['total']}) [{100 * low:.0f}-{100 * high:.0f}]"


def rate_in_words(value: Rate) -> str:
    low, high = value["interval"] or (0, 1)
    return f"{value['rate'] or 0:.0%}, likely {low:.0%} to {high:.0%}"
