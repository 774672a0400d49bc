"""The run folder: settings, one record per finished example, images and a summary."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from plugin_runs.errors import InputError, loading, require
from plugin_runs.files import append_line, read_lines, write_json, write_lines, write_png
from plugin_runs.images import read_image

FORMAT_VERSION = 1
Record = dict[str, Any]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, so an example's result ignores what ran before it."""
    return int(fingerprint(*parts), 16) % 2**31


def now() -> str:
    """In UTC, so that dates sort as text."""
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


class RunFolder:
    """Reads at any time; writes inside `with`, which keeps other commands out."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._results = self.path / "results.jsonl"
        self._errors = self.path / "errors.jsonl"
        self._config = self.path / "config.json"
        self._lock = FileLock(self.path / ".lock", timeout=0)
        self._turn = FileLock(self.path / ".append.lock")

    def __enter__(self) -> RunFolder:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another process is writing to {self.path}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def config(self, plugin: str, *others: str) -> dict[str, Any]:
        require(self._config.is_file(), f"{self.path} is not a run folder: it has no config.json")
        with loading(str(self._config)):
            config: dict[str, Any] = json.loads(self._config.read_bytes())
            require(config.get("plugin") in (plugin, *others), f"{self.path} is not a run folder of {plugin}")
            require(
                config["format_version"] <= FORMAT_VERSION,
                f"{self.path} has format version {config['format_version']}; upgrade riatig-apt to open it",
            )
            require(isinstance(config["settings"], dict), f"{self._config} has no settings")
            return config

    @property
    def is_started(self) -> bool:
        return self._config.exists()

    @property
    def has_results(self) -> bool:
        """A record, a picture or a refusal."""
        return bool(self.records()) or any(next(self.path.glob(pattern), None) for pattern in ("**/*.png", "*/refused"))

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_json(self._config, config)
        self._results.touch()

    def remove_partial_files(self) -> None:
        """Those that a kill left."""
        for pattern in (".*.partial", "images/.*.partial"):
            for partial in self.path.glob(pattern):
                partial.unlink()

    def records(self) -> list[Record]:
        return read_lines(self._results)

    def errors(self) -> list[Record]:
        return sorted(read_lines(self._errors), key=lambda error: error["row"])

    def append(self, record: Record) -> None:
        with self._turn:
            append_line(self._results, record)

    def append_error(self, error: Record) -> None:
        with self._turn:
            append_line(self._errors, error)

    def replace_errors(self, errors: Sequence[Record]) -> None:
        if errors:
            write_lines(self._errors, errors)
        else:
            self._errors.unlink(missing_ok=True)

    def replace_records(self, records: Iterable[Record]) -> None:
        write_lines(self._results, records)

    def sort_records(self) -> None:
        """Put the file in the data set's order, whichever worker finished first."""
        by_row = {record["row"]: record for record in self.records()}
        self.replace_records(by_row[row] for row in sorted(by_row))

    def save_image(self, row: int, role: str, image: Image.Image) -> str:
        """Save a PNG and return its path within the folder. No user text enters the name."""
        name = f"images/{row:06d}-{role}.png"
        write_png(self.path / name, image)
        return name

    def image(self, name: str) -> Image.Image:
        path = (self.path / name).resolve()
        require(path.is_relative_to(self.path.resolve()), f"a record of {self.path} points outside it, to {name}")
        return read_image(path)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_json(self.path / "summary.json", summary)
