"""The generator that an evaluation draws with."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from more_itertools import chunked

from plugin_runs.errors import InputError, require
from plugin_runs.folder import RunFolder, fingerprint
from plugin_runs.identity import differences
from plugin_runs.showing import without_secrets
from riatig_plugin.generators import CONNECTION_OPTIONS, OPTIONS, Generator, Metered, Picture
from riatig_plugin.runs.provenance import (
    absolute_spec,
    identity_of,
    label,
    note_as_run,
    recorded_spec,
    require_run_before,
)
from riatig_plugin.runs.records import EVALUATIONS
from riatig_plugin.trial.ledger import Journal, Ledger
from riatig_plugin.wrapper import TextToImageModelWrapper

BATCH = 32


class System:
    """The run's own generator, or another to replay its prompts on. Pictures that cost money are kept."""

    def __init__(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        given: Generator | str | None,
        options: Mapping[str, Any],
        device: str,
        budget: float,
    ) -> None:
        settings, own_spec = config["settings"], recorded_spec(config, folder.path)
        require(given or own_spec, f"{folder.path} does not name its generator; give --generator")
        spec = (absolute_spec(given) if isinstance(given, str) else given) or own_spec
        assert spec
        if isinstance(spec, str):
            if given:
                note_as_run(spec)
            else:
                require_run_before(spec, folder.path)
            names = OPTIONS.get(spec.partition(":")[0], set()) - set(CONNECTION_OPTIONS) if spec == own_spec else ()
            options = {name: settings[name] for name in names if name in settings} | {**options, "device": device}
        generator = TextToImageModelWrapper(spec, **options).model
        self.spec, declared = label(spec), getattr(generator, "identity", None)
        self.identity = declared if isinstance(declared, dict) else {}
        now, before = identity_of(generator, self.spec), config.get("identities", {}).get("generator")
        changes = differences(before or settings.get("generator_identity") or {}, now)
        # A changed file is the owner's fix. Another address or gallery is more likely a slip.
        require(
            given or not changes or self.spec.startswith(("python:", "diffusers:")),
            f"the generator was {settings.get('generator_identity')}, and is now {self.identity}; "
            "to replay the prompts on this one, name it with --generator",
        )
        self.is_replay, self.key = bool(changes), fingerprint(now)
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
            try:
                pictures |= self.ledger.draw(batch, seed)
            except InputError:
                raise
            except Exception as error:  # a traceback's exit status would pass for a gate that failed
                raise InputError(without_secrets(f"the generator failed: {type(error).__name__}: {error}")) from error
        require(
            len(pictures) == len(set(prompts)),
            "failed requests used up the query budget; raise it and repeat the command, which keeps its pictures",
        )
        return [pictures[prompt] for prompt in prompts]
