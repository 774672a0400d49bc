"""The processes that `torchrun` starts. They share nothing but the run folder and a few barriers."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")
LONGEST_WAIT = timedelta(days=30)  # a worker that finishes early waits for the slowest


def worker_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def worker_rank() -> int:
    return int(os.environ["RANK"]) if worker_count() > 1 else 0


def local_rank() -> int | None:
    """This worker's number on its machine; None if it works alone."""
    return int(os.environ.get("LOCAL_RANK", 0)) if worker_count() > 1 else None


def is_leader() -> bool:
    return worker_rank() == 0


def own_share(work: Sequence[Item]) -> Sequence[Item]:
    return work[worker_rank() :: worker_count()]


def wait_for_all() -> None:
    if worker_count() > 1:
        from torch import distributed

        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
        distributed.barrier()
