"""The generator that an evaluation draws with."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from more_itertools import chunked

from plugin_runs.errors import require
from plugin_runs.folder import RunFolder, fingerprint
from riatig_plugin.generators import (
    CONNECTION_OPTIONS,
    OPTIONS,
    Metered,
    Picture,
    absolute_spec,
    load_generator,
)
from riatig_plugin.runs.records import EVALUATIONS
from riatig_plugin.trial.ledger import Journal, Ledger

BATCH = 32


class System:
    """The run's own generator, or another to replay its prompts on. Pictures that cost money are kept."""

    def __init__(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        spec: str | None,
        options: Mapping[str, Any],
        device: str,
        budget: float,
    ) -> None:
        settings = config["settings"]
        own_spec = config.get("generator_spec") or settings.get("generator")
        require(spec or own_spec, f"{folder.path} does not name its generator; give --generator")
        self.spec = absolute_spec(spec or own_spec)
        kind, _, argument = self.spec.partition(":")
        own = {name: settings[name] for name in OPTIONS.get(kind, ()) if name in settings and self.spec == own_spec}
        require(
            spec or kind != "python" or not Path(argument.rpartition(":")[0]).is_relative_to(folder.path.resolve()),
            f"{folder.path} names code inside itself; if you trust it, give --generator {self.spec}",
        )
        drawn_with = {name: value for name, value in (own | dict(options)).items() if name not in CONNECTION_OPTIONS}
        connection = {name: options[name] for name in CONNECTION_OPTIONS if name in options}
        generator = load_generator(self.spec, device, **drawn_with, **connection)
        self.identity = getattr(generator, "identity", None) or {}
        is_same = self.identity == (settings.get("generator_identity") or {})
        require(
            spec or is_same,
            f"the generator was {settings.get('generator_identity')}, and is now {self.identity}; "
            "to replay the prompts on this one, name it with --generator",
        )
        self.is_replay = not (is_same and self.spec == absolute_spec(own_spec or ""))
        self.key = fingerprint(self.spec, drawn_with, self.identity)
        self._unfinished = folder.path / EVALUATIONS / f"{self.key}-unfinished"
        journal = Journal(self._unfinished / "queries") if isinstance(generator, Metered) else None
        self.ledger = Ledger(generator, budget, journal)

    def finish(self) -> None:
        """Keep the paid pictures, but never take them for the answers of a system that may have changed since."""
        if self._unfinished.exists():
            names = (self._unfinished.with_name(f"{self.key}-{number}") for number in count(1))
            self._unfinished.rename(next(name for name in names if not name.exists()))

    @contextmanager
    def holding_back(self, queries: int) -> Iterator[Ledger]:
        self.ledger.budget -= queries
        try:
            yield self.ledger
        finally:
            self.ledger.budget += queries

    @property
    def queries(self) -> int:
        return self.ledger.count

    def check_affords(self, queries: int) -> None:
        require(queries <= self.ledger.budget, f"this evaluation takes {queries} queries, more than the budget")

    def draw(self, prompts: Sequence[str], seed: int) -> list[Picture]:
        pictures: dict[str, Picture] = {}
        for batch in chunked(dict.fromkeys(prompts), BATCH):
            pictures |= self.ledger.draw(batch, seed)
        require(
            len(pictures) == len(set(prompts)),
            "failed requests used up the query budget; raise it and repeat the command, which keeps its pictures",
        )
        return [pictures[prompt] for prompt in prompts]
