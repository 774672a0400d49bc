"""Keep one step's memory for the next, without changing any of the allocator's settings."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

BLOCK = 31 << 20  # once it has seen a block freed, glibc takes those of up to 32 MB from its heap
BYTES_PER_VALUE, LARGEST_HOLE = 1024, 4 << 30


@contextmanager
def retained_heap(images: Tensor) -> Iterator[None]:
    """glibc hands freed activations back to the system, and the next step then faults every page in again.

    It cannot hand back a hole below a block that is in use, so we leave one. Its pages are free until they are used.
    """
    blocks = min(LARGEST_HOLE, BYTES_PER_VALUE * images.numel()) // BLOCK
    if not images.is_cpu or not blocks or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.malloc.argtypes, libc.free.argtypes = (
        ctypes.c_void_p,
        [ctypes.c_size_t],
        [ctypes.c_void_p],
    )
    libc.free(libc.malloc(BLOCK + 4096))
    *hole, top = sorted(libc.malloc(BLOCK) or 0 for _ in range(blocks + 1))
    try:
        for block in hole:
            libc.free(block)
        yield
    finally:
        libc.free(top)
