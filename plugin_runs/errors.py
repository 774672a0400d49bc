"""Errors that the user can fix, and how commands show them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from plugin_runs.showing import tell, without_secrets


class InputError(ValueError):
    """A setting, file or model that cannot be used. The message names the cause."""


class ExampleError(InputError):
    """A fault that other examples of the run need not share."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    require(value in list(choices), f"unknown {what} {value!r}; choose from {', '.join(choices)}")


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Name what was being loaded. Model hubs and decoders raise too many types to list."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = without_secrets(str(error).strip().partition("\n")[0])
        raise InputError(f"cannot load {what}: {type(error).__name__}: {cause}") from error


@contextmanager
def command_errors(command: str) -> Iterator[None]:
    """End a command with one line in place of a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        tell(f"{command}: error: {error}")
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        tell(f"{command}: interrupted; finished examples are saved")
        raise SystemExit(130) from None
