"""One example's error is recorded, and the run goes on."""

import errno
import sys

from plugin_runs.errors import ExampleError, InputError, require
from plugin_runs.folder import RunFolder

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
MAX_IN_A_ROW = 5


def concerns_one_example(error: Exception) -> bool:
    """Bad settings and a full disk would strike every example."""
    if isinstance(error, InputError):
        return isinstance(error, ExampleError)
    return not (isinstance(error, OSError) and error.errno in DISK_ERRORS)


class Failures:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._in_a_row = 0

    def record(self, row: int, id: str, error: Exception) -> None:
        if not concerns_one_example(error):
            raise error
        message = f"{type(error).__name__}: {error}"
        self._folder.append_error({"id": id, "row": row, "error": message})
        print(f"Example {id!r} met an error: {message}", file=sys.stderr)
        self._in_a_row += 1
        require(self._in_a_row < MAX_IN_A_ROW, f"{MAX_IN_A_ROW} examples in a row met an error; the last was {message}")

    def note_success(self) -> None:
        self._in_a_row = 0
