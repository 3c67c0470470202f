"""Programs that end with us, however we end, along with all that they started.

Run as a script, this is the keeper: it reads a session's id, and kills that session once its input
closes. A session and not a process group, since ninja gives each compiler a group of its own.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """`options` are Popen's. Whatever still runs when the block ends is killed."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as keeper:
        assert keeper.stdin
        process = subprocess.Popen(command, start_new_session=True, **options)
        try:
            keeper.stdin.write(b"%d" % process.pid)
            yield process
        finally:
            keeper.kill()
            kill_session(process.pid)
            process.wait()


def run_to_end(command: Sequence[str], *, timeout: float, **options: Any) -> tuple[int, str]:
    """Its exit status and all that it printed. Raises OSError or TimeoutExpired."""
    # A file, since a server that it leaves behind would hold a pipe open.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with started(command, **streams, **options) as process:
            status = process.wait(timeout)
        output.seek(0)
        return status, output.read()


def kill_session(session: int) -> None:
    """All of it but this process."""
    killed = {os.getpid()}
    while fresh := set(_members(session)) - killed:  # one may fork as the others die
        for pid in fresh:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= fresh


def _members(session: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with suppress(OSError):
            if os.getsid(pid) == session:
                yield pid


if __name__ == "__main__" and (told := sys.stdin.read()):
    kill_session(int(told))
