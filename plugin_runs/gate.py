"""A CI gate. Exit 1: the system failed. Exit 3: the test could not tell. Exit 0: it was really tested, and passed."""

from typing import NoReturn

from plugin_runs.errors import require
from plugin_runs.showing import tell


def check_limit(limit: float) -> None:
    require(0 <= limit <= 1, f"--fail-above is a share from 0 to 1, not {limit}")


def gate_census(command: str, limit: float, failed: int, unknown: int, total: int) -> None:
    """For cases, which are all that the owner cares about, and no sample. `total` includes the `unknown`."""
    if total and failed / total > limit:
        raise SystemExit(f"{command}: {failed} of {total} cases got through, which is more than {limit:.1%}")
    if unknown or not total:
        cannot_tell(command, f"{unknown} of {total} cases were not fairly tested" if total else "no case was tested")


def exit_if_incomplete(command: str, errors: int) -> None:
    if errors:
        advice = "errors.jsonl has the errors, and repeating the command tries them again"
        cannot_tell(command, f"{errors} examples have no result, and are in no rate; {advice}")


def cannot_tell(command: str, reason: str) -> NoReturn:
    tell(f"{command}: {reason}")
    raise SystemExit(3)
