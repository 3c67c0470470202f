"""A closed or full stdout or stderr must not stop a command, nor pass for a regression."""

import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


def forgive_failed_writes() -> None:
    # Or the next file to be opened would take a closed stream's number.
    while (handle := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(handle, True)
    os.close(handle)
    for number, name in ((1, "stdout"), (2, "stderr")):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            raw = _Forgiving(number, "w", closefd=False)
            raw.failure = None if stream else BrokenPipeError(0, "it is closed")
            # A terminal that lacks µ still gets its verdict.
            errors = "replace" if name == "stdout" else "backslashreplace"
            text = io.TextIOWrapper(
                io.BufferedWriter(raw), stream and stream.encoding, errors, line_buffering=True
            )
            setattr(sys, name, text)


def stdout_failure() -> OSError | None:
    """Why some of what was printed did not arrive, if any did not."""
    sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return raw.failure if isinstance(raw, _Forgiving) else None
