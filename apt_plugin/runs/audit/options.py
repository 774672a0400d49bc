"""The settings of an audit. This module imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from apt_plugin.models.hints import FILTERS
from apt_plugin.runs.options import TRIO, RunOptions, check_eps, check_size
from plugin_runs.errors import require, require_choice
from plugin_runs.gate import check_limit

if TYPE_CHECKING:
    from torch import nn

NOISE, OUTSIDER, WHITE_BOX = ATTACKERS = ("noise", "outsider", "white-box")
EXPECTING = {kind: f"{OUTSIDER}@{kind}={value}" for kind, value in FILTERS.items()}
ALL_ATTACKERS = (*ATTACKERS, *EXPECTING.values())
ROWS_PER_PICTURE = 10_000


def record_row(position: int, attacker: str, eps: int) -> int:
    """It stays the same when an audit is given more pictures, attackers or eps."""
    return ROWS_PER_PICTURE * position + 1000 * ALL_ATTACKERS.index(attacker) + eps


@dataclass(frozen=True)
class AuditOptions:
    """`eps` is in 8-bit levels."""

    eps: Sequence[int] = (4, 8, 16)
    steps: int = RunOptions.steps
    limit: int = 32
    untargeted: bool = False
    target: int | str | None = None
    classes: str | Path | Sequence[str] | None = None  # their names in the model's order, or a file of them
    attackers: Sequence[str] = ATTACKERS
    expect: Sequence[str] = ()  # filters, for each of which one more outsider attacks through it
    fail_above: float | None = None
    baseline: str | Path | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: int | None = None
    backbones: Sequence[str | nn.Module] = TRIO
    batch_size: int = RunOptions.batch_size
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        for name in ("eps", "attackers", "backbones", "expect"):
            value = getattr(self, name)
            require(isinstance(value, list | tuple), f"{name} is a list, not {value!r:.60}")
            require(value or name == "expect", f"the list of {name} is empty")
        for eps in self.eps:
            check_eps(eps)
        for attacker in self.attackers:
            require_choice("attacker", attacker, ATTACKERS)
        for kind in self.expect:
            require_choice("filter", kind, FILTERS)
        for name in ("steps", "limit", "batch_size"):
            value = getattr(self, name)
            require(isinstance(value, int) and value >= 1, f"{name} must be a whole number from 1, not {value}")
        check_size(self.size)
        require(self.target is None or not self.untargeted, "an untargeted audit takes no --target")
        if self.fail_above is not None:
            check_limit(self.fail_above)
        require(
            OUTSIDER in self.attackers or (self.fail_above is None and not self.expect),
            "--fail-above and --expect concern the outsider, so --attackers must include it",
        )
