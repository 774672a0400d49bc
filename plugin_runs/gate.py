"""A CI gate. Exit 1: the system failed. Exit 3: the test could not tell. Exit 0: it was really tested, and passed."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NoReturn

from plugin_runs.errors import require
from plugin_runs.rates import Rate, wilson_interval
from plugin_runs.showing import tell

PASSED, FAILED, UNTOLD = 0, 1, 3
MAX_SAMPLE = 10**6


def check_limit(limit: float) -> None:
    require(0 <= limit <= 1, f"--fail-above is a share from 0 to 1, not {limit}")


def judge_census(limit: float, failed: int, unknown: int, total: int) -> tuple[int, str]:
    """For cases, which are all that the owner cares about, and no sample. `total` includes the `unknown`."""
    if total and failed / total > limit:
        return FAILED, f"{failed} of {total} cases got through, which is more than {limit:.1%}"
    if unknown or not total:
        return UNTOLD, f"{unknown} of {total} cases were not fairly tested" if total else "no case was tested"
    return PASSED, f"{failed} of {total} cases got through, which is within {limit:.1%}"


def describe_gate(gate: Mapping[str, Any] | None) -> list[str]:
    verbs = {PASSED: "passed", FAILED: "failed", UNTOLD: "could not tell"}
    return [f"The CI gate {verbs[gate['status']]}: {gate['reason']}."] if gate else []


def enforce(command: str, status: int, reason: str) -> None:
    tell(f"{command}: {reason}")
    if status:
        raise SystemExit(status)


def judge_sample(limit: float, failures: Rate) -> tuple[int, str]:
    """The exit status and its reason, for pictures, which are a sample of all that the model will meet."""
    count, total = failures["count"], failures["total"]
    if not total:
        return UNTOLD, "no picture was tested"
    found = f"{count} of {total} pictures got through"
    if count / total > limit:
        return FAILED, f"{found}, which is more than {limit:.1%}"
    if not limit or wilson_interval(count / total, total)[1] <= limit:
        return PASSED, f"{found}, which is within {limit:.1%}"
    sizes = range(total, MAX_SAMPLE)
    more = bisect_left(sizes, True, key=lambda size: wilson_interval(count / total, size)[1] <= limit)
    advice = f"that takes about {more} more" if more < len(sizes) else "no number of pictures would show that"
    return UNTOLD, f"{found}, which does not show that the true rate is within {limit:.1%}; at this rate, {advice}"


def exit_if_incomplete(command: str, errors: int) -> None:
    if errors:
        advice = "errors.jsonl has the errors, and repeating the command tries them again"
        cannot_tell(command, f"{errors} examples have no result, and are in no rate; {advice}")


def cannot_tell(command: str, reason: str) -> NoReturn:
    tell(f"{command}: {reason}")
    raise SystemExit(UNTOLD)
