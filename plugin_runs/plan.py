"""What a run is, and whether a folder holds that same run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from plugin_runs.errors import require
from plugin_runs.folder import RunFolder
from plugin_runs.identity import Identity, differences

ADVICE = "choose another run folder"


@dataclass(frozen=True)
class Plan:
    settings: Mapping[str, Any]  # decide the results, so a run continues only with the same
    identities: Mapping[str, Identity] = field(default_factory=dict)  # likewise, by the part that each plays
    labels: Mapping[str, Any] = field(default_factory=dict)  # settings that may change: names, paths and batch sizes
    facts: Mapping[str, Any] = field(default_factory=dict)

    def as_config(self) -> dict[str, Any]:
        return {"settings": {**self.settings, **self.labels}, "identities": self.identities, **self.facts}

    def check(self, folder: RunFolder, plugin: str) -> None:
        """Refuse a folder that holds anything but this run. One without results is free for any."""
        path = folder.path
        if not folder.is_started:
            occupied = path.exists() and any(not item.name.startswith(".") for item in path.iterdir())
            return require(not occupied, f"{path} holds other files; choose a new or empty run folder")
        config = folder.config(plugin)
        if not folder.has_results:
            return
        require(
            "identities" in config,
            f"{path} is from an earlier release, which did not record what it tested. `report` and `evaluate` open it; "
            f"to attack, {ADVICE}",
        )
        settings, identities = json.loads(json.dumps([self.settings, self.identities]))
        saved = config["settings"]
        changes = [
            f"{name} was {saved.get(name)!r}, is now {now!r}"
            for name, now in settings.items()
            if saved.get(name) != now
        ]
        require(not changes, f"{path} holds a run with other settings ({'; '.join(changes)}); {ADVICE}")
        for role, identity in identities.items():
            parts = differences(config["identities"].get(role, {}), identity)
            require(not parts, f"the {role} has changed since {path} was begun, in its {' and '.join(parts)}; {ADVICE}")
