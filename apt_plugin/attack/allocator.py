"""Keep one step's memory for the next."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt(3) parameters, each with its value during an attack and after it. The thresholds cannot be read, so
# they end at the limits to which glibc raises them by itself once a process has freed a large tensor.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
DURING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
AFTER = {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 65536}


@contextmanager
def retained_heap(on_cpu: bool) -> Iterator[None]:
    """glibc hands freed activations back to the system, and the next step then faults every page in again."""
    is_user_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if not on_cpu or is_user_tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for parameter, value in DURING.items():
            libc.mallopt(parameter, value)
        yield
    finally:
        for parameter, value in AFTER.items():
            libc.mallopt(parameter, value)
