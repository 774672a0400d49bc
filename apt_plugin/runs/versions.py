"""Which model a run folder's predictions came from. config.json has each name's identity, under `models`."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apt_plugin.models.names import bare_name
from plugin_runs.folder import Record, RunFolder
from plugin_runs.identity import differences

if TYPE_CHECKING:  # reading a run must not wait for PyTorch
    from apt_plugin.models.named import NamedModel

PREDICTIONS = ("predictions", "clean_predictions")
EARLIER = re.compile(r" \(earlier version [0-9]+\)$")


def take_known_name(model: NamedModel, config: Mapping[str, Any]) -> None:
    """A model keeps its name when its file is moved or copied."""
    settings = config["settings"]
    known = dict.fromkeys([*settings["surrogates"], *settings.get("victims", ())]) | config.get("models", {})
    namesakes = [name for name in known if _last_part(name) == _last_part(model.name)]
    same = [name for name in namesakes if known[name] and not differences(known[name], model.identity)]
    gone = [name for name in namesakes if name.startswith("python:") and not Path(name[7:].rpartition(":")[0]).exists()]
    if model.name not in known:
        model.name = [*same, *gone, model.name][0]


def set_aside_other_version(
    model: NamedModel, folder: RunFolder, config: dict[str, Any], records: Sequence[Record]
) -> None:
    """Another model's predictions move to a name of their own. A kill between the writes does no harm."""
    models = config.setdefault("models", {})
    before = models.get(model.name)
    if before and not differences(before, model.identity):
        return
    if scored := [record for record in records if model.name in record["predictions"]]:
        names = (f"{model.name} (earlier version {number})" for number in count(1))
        earlier = next(name for name in names if name not in models)
        models[earlier] = before
        folder.write_config(config)
        for record in scored:
            for key in PREDICTIONS:
                record[key][earlier] = record[key].pop(model.name)
        folder.replace_records(records)
    models[model.name] = model.identity
    folder.write_config(config)


def is_earlier(name: str) -> bool:
    return bool(EARLIER.search(name))


def is_white_box(name: str, config: Mapping[str, Any]) -> bool:
    """Whether it has a surrogate's weights. A defence, a size or another name does not hide them from the attack."""
    own = (config.get("models", {}).get(name) or {}).get("weights")
    surrogates = [identity["weights"] for identity in config.get("identities", {}).values()]
    if own and any(surrogates):
        return own in surrogates
    return bare_name(EARLIER.sub("", name)) in map(bare_name, config["settings"]["surrogates"])


def _last_part(name: str) -> str:
    return re.split(r"[/\\]", name.removeprefix("python:"))[-1]
