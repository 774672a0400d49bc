"""The processes that `torchrun` starts. They share nothing but the run folder and a few barriers."""

import os
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, TypeVar

Item = TypeVar("Item")
LONGEST_WAIT = timedelta(days=30)  # a worker that finishes early waits for the slowest

_meetings = count()


def worker_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def worker_rank() -> int:
    return int(os.environ["RANK"]) if worker_count() > 1 else 0


def local_rank() -> int | None:
    """This worker's number on its machine; None if it works alone."""
    return int(os.environ.get("LOCAL_RANK", 0)) if worker_count() > 1 else None


def is_leader() -> bool:
    return worker_rank() == 0


def own_share[Item](work: Sequence[Item]) -> Sequence[Item]:
    return work[worker_rank() :: worker_count()]


def wait_for_all() -> None:
    """The workers meet in torchrun's own store, which leaves the process group to the user's code."""
    if worker_count() > 1:
        # The store outlives a failed attempt.
        meeting = f"riatig-apt/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_meetings)}"
        _store().set(f"{meeting}/{worker_rank()}", "here")
        _store().wait([f"{meeting}/{rank}" for rank in range(worker_count())], LONGEST_WAIT)


@cache
def _store() -> Any:
    from torch import distributed

    store, *_ = next(distributed.rendezvous("env://", timeout=LONGEST_WAIT))
    return store
