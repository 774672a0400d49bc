"""The run folder: settings, one record per finished example, images and a summary."""

import hashlib
import io
import json
import os
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from plugin_runs.errors import InputError, loading, require

FORMAT_VERSION = 1
Record = dict[str, Any]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, so an example's result ignores what ran before it."""
    return int(fingerprint(*parts), 16) % 2**31


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


class RunFolder:
    """Reads at any time; writes inside `with`, which keeps other processes out."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._results = self.path / "results.jsonl"
        self._config = self.path / "config.json"
        self._lock = FileLock(self.path / ".lock", timeout=0)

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
        return config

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

    def begin(self, plugin: str, settings: Mapping[str, Any], packages: Iterable[str], **facts: Any) -> list[Record]:
        """Start or continue a run, and return the records that it already has."""
        self.check(plugin, settings)
        if not self._config.exists():
            versions = {name: version(name) for name in ("riatig-apt", "torch", *packages)}
            self._write_json(
                self._config,
                {
                    "format_version": FORMAT_VERSION,
                    "plugin": plugin,
                    "settings": settings,
                    "versions": {"python": platform.python_version(), **versions},
                    **facts,
                },
            )
        records = self.records()
        self.replace_records(records)  # drops a torn last line before anything is appended to it
        return records

    def records(self) -> list[Record]:
        if not self._results.exists():
            return []
        *complete_lines, _torn = self._results.read_bytes().split(b"\n")
        with loading(str(self._results)):
            return [json.loads(line) for line in complete_lines if line.strip()]

    def append(self, record: Record) -> None:
        with self._results.open("ab") as file:
            file.write(_json_line(record))
            file.flush()
            os.fsync(file.fileno())

    def replace_records(self, records: Iterable[Record]) -> None:
        write_atomically(self._results, b"".join(map(_json_line, records)))

    def save_image(self, row: int, role: str, image: Image.Image) -> str:
        """Save a PNG and return its path within the folder. No user text enters the name."""
        name = f"images/{row:06d}-{role}.png"
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=1, icc_profile=None)
        write_atomically(self.path / name, buffer.getvalue())
        return name

    def update_config(self, config: Mapping[str, Any]) -> None:
        self._write_json(self._config, config)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self._write_json(self.path / "summary.json", summary)

    @staticmethod
    def _write_json(path: Path, content: Mapping[str, Any]) -> None:
        write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


def _json_line(record: Record) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"
