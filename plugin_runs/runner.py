"""The life of a run. Each command hands a runner its work items, and the function that does them."""

import errno
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TypeVar

from plugin_runs.errors import ExampleError, InputError, require
from plugin_runs.folder import FORMAT_VERSION, Record, RunFolder, now
from plugin_runs.plan import Plan
from plugin_runs.showing import tell, without_secrets
from plugin_runs.workers import is_leader, own_share, wait_for_all

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
MAX_ERRORS_IN_A_ROW = 5
Summary = dict[str, Any]


class Item(Protocol):
    @property
    def row(self) -> int: ...

    @property
    def id(self) -> str: ...


Work = TypeVar("Work", bound=Item)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Recorded:
    """A finished example, as an item of further work."""

    row: int
    id: str
    record: Record


@dataclass(frozen=True)
class Plugin:
    name: str
    packages: Sequence[str]
    summarize: Callable[[dict[str, Any], Sequence[Record], int], Summary]  # of the config, the records and the errors
    write_report: Callable[[Sequence[Path]], Path]
    reports_without_records: bool = False


class Runner:
    def __init__(self, plugin: Plugin, run_dir: str | Path) -> None:
        self._plugin, self.folder = plugin, RunFolder(run_dir)
        self._errors_in_a_row = 0

    def check(self, plan: Plan) -> None:
        """A part of the plan can be checked before any model is loaded."""
        plan.check(self.folder, self._plugin.name)

    def config(self) -> dict[str, Any]:
        return self.folder.config(self._plugin.name)

    def summary(self) -> Summary:
        return self._plugin.summarize(self.config(), self.folder.records(), len(self.folder.errors()))

    @contextmanager
    def running(self, plan: Plan, catch_up: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Start or continue a run, on every worker. The leader calls `catch_up` while the others wait."""
        wait_for_all()
        with self.folder if is_leader() else nullcontext():
            if is_leader():
                self._begin(plan)
            with self._publishing() if is_leader() else nullcontext():
                if is_leader():
                    catch_up()
                wait_for_all()
                self.check(replace(plan, identities={}))  # another machine may have chosen another precision
                self.finished = {record["row"] for record in self.folder.records()}
                wait_for_all()
                yield
                wait_for_all()
                if is_leader():
                    self.folder.sort_records()

    @contextmanager
    def reopened(self, changes_records: bool) -> Iterator[None]:
        """For more work on a run of any release."""
        self.config()
        with self.folder, self._publishing(changes_records):
            yield

    def unfinished(self, batches: Iterable[Sequence[Work]]) -> Sequence[Sequence[Work]]:
        """This worker's share of the batches that lack a record."""
        return own_share([batch for batch in batches if any(item.row not in self.finished for item in batch)])

    def add_records(
        self, batches: Iterable[Sequence[Work]], work: Callable[[Sequence[Work]], list[Record]]
    ) -> Iterator[Record]:
        """Yields each new record once it is saved."""
        for batch in batches:
            for record in self._attempt(batch, work, None):
                if record["row"] not in self.finished:
                    self.folder.append(record)
                    self.finished.add(record["row"])
                    yield record

    def revisit(
        self, stage: str, batches: Iterable[Sequence[Work]], work: Callable[[Sequence[Work]], list[Result]]
    ) -> Iterator[Result]:
        """Work on finished examples. Its errors take the place of those that the same `stage` met before."""
        self.folder.replace_errors([error for error in self.folder.errors() if error.get("stage") != stage])
        for batch in batches:
            yield from self._attempt(batch, work, stage)

    def _attempt(
        self, batch: Sequence[Work], work: Callable[[Sequence[Work]], list[Result]], stage: str | None
    ) -> list[Result]:
        """One example's error is recorded, and the run goes on."""
        try:
            results = work(batch)
        except Exception as error:
            if not _concerns_one_example(error):
                raise
            if len(batch) == 1:
                self._record_error(batch[0], error, stage)
                return []
        else:
            self._errors_in_a_row = 0
            return results
        alone = [[item] for item in batch if stage or item.row not in self.finished]
        return [result for one in alone for result in self._attempt(one, work, stage)]

    def _record_error(self, item: Item, error: Exception, stage: str | None) -> None:
        message = without_secrets(f"{type(error).__name__}: {error}")
        self.folder.append_error(
            {"id": item.id, "row": item.row, "error": message} | ({"stage": stage} if stage else {})
        )
        tell(f"Example {item.id!r} met an error: {message}")
        self._errors_in_a_row += 1
        require(
            self._errors_in_a_row < MAX_ERRORS_IN_A_ROW,
            f"{MAX_ERRORS_IN_A_ROW} examples in a row met an error; the last was {message}",
        )

    def _begin(self, plan: Plan) -> None:
        folder = self.folder
        self.check(plan)
        if not folder.has_results:
            versions = {name: version(name) for name in ("riatig-apt", "torch", *self._plugin.packages)}
            header = {"format_version": FORMAT_VERSION, "plugin": self._plugin.name, "started": now()}
            folder.write_config(
                header | plan.as_config() | {"versions": {"python": platform.python_version(), **versions}}
            )
        folder.remove_partial_files()
        folder.replace_errors([])  # those examples are tried again

    @contextmanager
    def _publishing(self, changes_records: bool = True) -> Iterator[None]:
        """However the work ends, the summary and the page show the records as they then are."""
        try:
            yield
        finally:
            if changes_records:
                self.folder.write_summary(self.summary())
            if self.folder.records() or self._plugin.reports_without_records:
                self._plugin.write_report([self.folder.path])


def recorded(records: Iterable[Record]) -> list[Recorded]:
    return [Recorded(record["row"], record["id"], record) for record in records]


def _concerns_one_example(error: Exception) -> bool:
    """Bad settings and a full disk would strike every example."""
    if isinstance(error, InputError):
        return isinstance(error, ExampleError)
    return not (isinstance(error, OSError) and error.errno in DISK_ERRORS)
