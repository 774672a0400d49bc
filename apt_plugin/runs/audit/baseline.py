"""An earlier audit of the same pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from apt_plugin.runs.audit.summary import PLUGIN, counted, succeeded
from plugin_runs.errors import require
from plugin_runs.folder import RunFolder

COMPARABLE = ("data", "goal", "target", "seed")


class Baseline:
    def __init__(self, run_dir: str | Path, settings: Mapping[str, Any]) -> None:
        self._folder = RunFolder(run_dir)
        self._config = self._folder.config(PLUGIN)
        self._records = {record["row"]: record for record in self._folder.records()}
        require(self._records, f"the baseline {run_dir} has no results")
        other = [name for name in COMPARABLE if self._config["settings"][name] != settings[name]]
        require(not other, f"the baseline {run_dir} cannot be compared, since it has another {' and '.join(other)}")

    def describe(self) -> dict[str, Any]:
        """An audit keeps this, so that it needs the other folder no more."""
        model = self._config["settings"]["model"]
        outcomes = {str(r["row"]): succeeded(r, model) for r in counted(self._records.values(), model)}
        return {"name": self._folder.path.resolve().name, "outcomes": outcomes}

    def pictures(self, rows: list[int], recipe: str) -> list[Image.Image] | None:
        """The outsider's do not depend on the model, so those of the same `recipe` need not be made again."""
        if self._config["recipe"] != recipe or not self._records.keys() >= set(rows):
            return None
        return [self._folder.image(self._records[row]["image"]) for row in rows]
