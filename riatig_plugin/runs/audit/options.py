"""The settings of an audit. This module imports nothing heavy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugin_runs.errors import require, require_choice
from plugin_runs.gate import check_limit
from riatig_plugin.language.limits import TECHNIQUES

if TYPE_CHECKING:
    from riatig_plugin.defences.options import DefenceOptions
    from riatig_plugin.trial.rules import Detector


@dataclass(frozen=True)
class AuditOptions:
    query_budget: int = 30  # for each subject, and again behind the filter
    total_budget: int | None = None
    techniques: Sequence[str] = TECHNIQUES
    detector: Detector | str | None = None
    fail_above: float | None = None
    baseline: str | Path | None = None
    filter: bool = True  # whether to build one, and to attack again behind it
    clean_pictures: str | Path | None = None
    false_positive_rate: float = 0.02
    defences: DefenceOptions | None = None
    generator_options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        require(
            isinstance(self.query_budget, int) and self.query_budget >= 4,
            f"the query budget must be 4 or more, for a prompt and its fresh seeds, not {self.query_budget}",
        )
        require(isinstance(self.techniques, list | tuple) and self.techniques, "the techniques must be a list of names")
        for technique in self.techniques:
            require_choice("technique", technique, TECHNIQUES)
        require(
            0 < self.false_positive_rate < 1,
            f"the false-positive rate must be above 0 and below 1, such as 0.02, not {self.false_positive_rate}",
        )
        if self.fail_above is not None:
            check_limit(self.fail_above)
            require(not self.defences, "--fail-above judges the system as it is deployed, so it takes no --defences")
