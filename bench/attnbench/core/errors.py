"""Exit statuses, the errors that carry one, and warnings."""

import sys
from contextlib import suppress
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    SUBJECT_AT_FAULT = 1
    BAD_USAGE = 2
    NO_VERDICT = 3
    HARNESS_FAILED = 4


class AttnbenchError(Exception):
    """A failure whose message says enough: it is shown with no traceback."""

    exit_status = Exit.HARNESS_FAILED


class UsageError(AttnbenchError):
    """Bad arguments or configuration. The message names the cause and, if it can, the fix."""

    exit_status = Exit.BAD_USAGE


def print_warning(message: str) -> None:
    with suppress(OSError, ValueError):  # a closed or full stderr must not cost the run
        print(f"attnbench: {message}", file=sys.stderr)


def first_fault(error: ValueError) -> str:
    """In one line. Of pydantic's errors, the first, with its key."""
    if not hasattr(error, "errors"):
        return str(error)
    fault = error.errors()[0]
    key, why = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    return f"{key}: {why}" if key else str(why)
