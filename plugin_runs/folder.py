"""The run folder: settings, one record per finished example, images and a summary."""

import hashlib
import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from plugin_runs.errors import InputError, loading, require
from plugin_runs.files import append_line, read_lines, write_json, write_lines, write_png
from plugin_runs.images import read_image
from plugin_runs.workers import is_leader, wait_for_all

FORMAT_VERSION = 1
Record = dict[str, Any]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, so an example's result ignores what ran before it."""
    return int(fingerprint(*parts), 16) % 2**31


class RunFolder:
    """Reads at any time; writes inside `with` or `running`, which keep other commands out."""

    def __init__(self, path: str | Path, later_settings: Mapping[str, Any] | None = None) -> None:
        """`later_settings` are those that earlier releases lacked, with the values that describe their runs."""
        self.path = Path(path)
        self._later_settings = dict(later_settings or {})
        self._results = self.path / "results.jsonl"
        self._errors = self.path / "errors.jsonl"
        self._config = self.path / "config.json"
        self._lock = FileLock(self.path / ".lock", timeout=0)
        self._turn = FileLock(self.path / ".append.lock")

    def __enter__(self) -> "RunFolder":
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another process is writing to {self.path}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def config(self, plugin: str) -> dict[str, Any]:
        require(self._config.is_file(), f"{self.path} is not a run folder: it has no config.json")
        with loading(str(self._config)):
            config: dict[str, Any] = json.loads(self._config.read_bytes())
            require(config.get("plugin") == plugin, f"{self.path} is not a run folder of {plugin}")
            require(
                config["format_version"] <= FORMAT_VERSION,
                f"{self.path} has format version {config['format_version']}; upgrade riatig-apt to open it",
            )
            return config | {"settings": self._later_settings | config["settings"]}

    def check(self, plugin: str, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but a run with these settings."""
        if not self._config.exists():
            occupied = self.path.exists() and any(not item.name.startswith(".") for item in self.path.iterdir())
            require(not occupied, f"{self.path} holds other files; choose a new or empty run folder")
            return
        saved = self.config(plugin)["settings"]
        differences = [
            f"{name} was {saved.get(name)!r}, is now {value!r}"
            for name, value in json.loads(json.dumps(settings)).items()
            if saved.get(name) != value
        ]
        require(
            not differences,
            f"{self.path} holds a run with other settings ({'; '.join(differences)}); choose another run folder",
        )

    @contextmanager
    def running(
        self, plugin: str, settings: Mapping[str, Any], packages: Iterable[str], **facts: Any
    ) -> Iterator[list[Record]]:
        """Start or continue a run, on every worker. Yields the records that it already has, the same for all."""
        wait_for_all()
        with self if is_leader() else nullcontext():
            if is_leader():
                self._begin(plugin, settings, packages, facts)
            wait_for_all()
            self.check(plugin, settings)  # another machine may have chosen another precision
            records = self.records()
            wait_for_all()
            yield records

    def _begin(self, plugin: str, settings: Mapping[str, Any], packages: Iterable[str], facts: dict[str, Any]) -> None:
        self.check(plugin, settings)
        if not self._config.exists():
            versions = {name: version(name) for name in ("riatig-apt", "torch", *packages)}
            header = {"format_version": FORMAT_VERSION, "plugin": plugin, "settings": settings}
            write_json(self._config, header | {"versions": {"python": platform.python_version(), **versions}} | facts)
        self._results.touch()
        for pattern in (".*.partial", "images/.*.partial"):  # left by a kill
            for partial in self.path.glob(pattern):
                partial.unlink()
        self._errors.unlink(missing_ok=True)  # those examples are tried again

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

    def replace_records(self, records: Iterable[Record]) -> None:
        write_lines(self._results, records)

    def sort_records(self) -> list[Record]:
        """Put the file in the data set's order, whichever worker finished first."""
        by_row = {record["row"]: record for record in self.records()}
        records = [by_row[row] for row in sorted(by_row)]
        self.replace_records(records)
        return records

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
