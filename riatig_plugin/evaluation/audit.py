"""What each defence stops, at a chosen cost in clean captions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plugin_runs.rates import rate
from riatig_plugin.defences.thresholds import choose_thresholds, stopped

COMBINED = "all together"
CURVE_RATES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def audit(
    names: Sequence[str], calibration: np.ndarray, clean: np.ndarray, attacks: np.ndarray, false_positive_rate: float
) -> dict[str, Any]:
    def describe(rows: list[int]) -> dict[str, Any]:
        def outcomes(share: float) -> list[list[bool]]:
            limits = choose_thresholds(calibration[rows], share)
            return [stopped(scores[rows], limits).tolist() for scores in (clean, attacks)]

        clean_stopped, attacks_stopped = outcomes(false_positive_rate)
        return {
            "attacks_stopped": rate(attacks_stopped),
            "clean_stopped": rate(clean_stopped),
            "curve": [[sum(found) / max(1, len(found)) for found in outcomes(share)] for share in CURVE_RATES],
        }

    groups = {name: [row] for row, name in enumerate(names)} | {COMBINED: list(range(len(names)))}
    return {
        "false_positive_rate": false_positive_rate,
        "calibration_captions": calibration.shape[1],
        "defences": {name: describe(rows) for name, rows in groups.items()},
    }
