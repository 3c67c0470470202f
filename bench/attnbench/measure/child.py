"""The two ways in which a worker's process starts. Either way it ends when we do."""

import os
import select
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from attnbench.core.children import started
from attnbench.measure.nursery import nursery_for


class Forked:
    """From a nursery, in a moment."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], channel: int, log: IO[bytes]
    ) -> None:
        self._nursery, self.log = nursery_for(command, variables), log
        self._status: int | None = None
        self._keeper, theirs = socket.socketpair()
        with theirs:
            self._nursery.fork([channel, log.fileno(), theirs.fileno()])

    def wait(self, timeout: float) -> int | None:
        """Its exit status, or None if it still runs."""
        if self._status is None and select.select([self._keeper], [], [], timeout)[0]:
            if not (told := self._keeper.recv(16)):  # it was never forked
                self.log = self._nursery.log
            self._status = int(told or 1)
        return self._status

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self._keeper.send(bytes([number]))

    def begin_ending(self) -> None:
        with suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)

    def kill(self, *, has_started: bool) -> None:
        """Waits until its memory is free, unless the nursery has yet to fork it."""
        self.begin_ending()
        with self._keeper, suppress(OSError):
            while has_started and self._keeper.recv(16):
                pass


class Launched:
    """Afresh, for a profiler or a debugger."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        channel: int,
        log: IO[bytes],
        *,
        on_terminal: bool,
    ) -> None:
        self.log, self._running = log, ExitStack()
        # Nothing is written to the lifeline. When it closes, the kernel kills the worker, even
        # if a launcher has moved it to another session.
        watched, lifeline = os.pipe()
        self._running.callback(os.close, lifeline)
        quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        try:
            child = started(
                [*command, str(channel), str(watched)],
                env=variables,
                pass_fds=(channel, watched),
                **({} if on_terminal else quiet),
            )
            self._process = self._running.enter_context(child)
        finally:
            os.close(watched)

    def wait(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def begin_ending(self) -> None:
        self._process.kill()

    def kill(self, *, has_started: bool) -> None:
        self._running.close()
