"""One worker process: its start, the requests to it, and its end."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from attnbench.core.case import Device
from attnbench.core.children import started
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import CaseFailed
from attnbench.measure.card import Watch, find_card, gpu_turn, own_workers
from attnbench.measure.environment import require_torch
from attnbench.project.subject import Subject

BOOT_SCRIPT = Path(__file__).parent / "worker" / "boot.py"
START_TIMEOUT = 300.0  # importing torch from a network file system can take minutes
POLL_SECONDS = 0.02
LOG_TAIL_BYTES = 400

# Only the main thread gets signals. This passes Ctrl-C on to the threads that drive other cards.
interrupted = threading.Event()
# Each is given what workers print, which is otherwise dropped.
listeners: list[Callable[[str], None]] = []


class WorkerProcess:
    def __init__(
        self,
        subject: Subject,
        device: Device,
        *,
        on_terminal: bool = False,
        launcher: Sequence[str] = (),
    ) -> None:
        """`launcher` is a command, such as a profiler, that starts the interpreter."""
        require_torch(subject.python)
        self._device, self._card = device, subject.card
        self._attached = False
        self._running, self._cleanup = ExitStack(), ExitStack()
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._channel, theirs = Pipe()
        # Nothing is written to the lifeline. When it closes, the kernel kills the worker, even
        # if a launcher has moved it to another session.
        watched, lifeline = os.pipe()
        self._cleanup.callback(os.close, lifeline)
        self._cleanup.enter_context(self._channel)
        unbuffered = {"PYTHONUNBUFFERED": "1"} if listeners else {}  # it ends by being killed
        handles = (theirs.fileno(), watched)
        try:
            child = started(
                [*launcher, subject.python, "-P", str(BOOT_SCRIPT), *map(str, handles)],
                env=_worker_variables(device, subject.card) | unbuffered,
                pass_fds=handles,
                stdin=None if on_terminal else subprocess.DEVNULL,
                stdout=None if on_terminal else self._log,
                stderr=None if on_terminal else self._log,
            )
            self._process = self._running.enter_context(child)
        finally:
            theirs.close()
            os.close(watched)
        with suppress(ConnectionError):  # the first request will tell how it died
            self._channel.send((subject, device))

    @property
    def alive(self) -> bool:
        return not self._channel.closed

    def attach(self) -> None:
        """Waits for the import and for our turn on the card, then starts the device."""
        if self._attached:
            return
        if self._device == "cuda":
            self._cleanup.enter_context(gpu_turn(self._card))
            own_workers[self._card].add(self._process.pid)
            self._cleanup.callback(own_workers[self._card].discard, self._process.pid)
        try:
            self.request("attach", timeout=START_TIMEOUT)
        except CaseFailed as failure:
            self.kill()
            raise AttnbenchError(
                f"no {self._device} worker could start: {failure.reason}"
            ) from None
        self._attached = True

    def request(
        self, name: str, *arguments: object, timeout: float, watch: Watch | None = None
    ) -> Any:
        """Calls a method of the worker's `Session`."""
        deadline = time.monotonic() + timeout
        _stop_if_interrupted()
        if self._attached:
            self._empty_log()
        try:
            self._channel.send((name, arguments))
            while not self._channel.poll(POLL_SECONDS):
                _stop_if_interrupted()
                if self._process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    self.kill()
                    raise CaseFailed("timeout", f"no answer within {timeout:.0f} s")
                if watch:
                    watch.read()
            reply = self._channel.recv()
        except (EOFError, ConnectionError):
            reason = self._cause_of_death()
            self.kill()
            raise CaseFailed("error", reason) from None
        if isinstance(reply, CaseFailed):
            raise reply
        if watch:
            watch.read()
        return reply

    def stop(self, timeout: float) -> None:
        """Lets the worker exit by itself, as a profiler needs if it is to write its report."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._channel.send(None)
            self._process.wait(timeout)
        self.kill()

    def kill(self) -> None:
        if not self.alive:
            return
        self._running.close()  # before its turn on the card passes to another
        self._empty_log()
        self._cleanup.close()

    def _empty_log(self) -> None:
        if listeners and self._log.tell():
            self._log.seek(0)
            printed = self._log.read().decode(errors="replace")
            for listener in listeners:
                listener(printed)
        self._log.truncate(self._log.seek(0))  # the worker shares this offset

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        if status is None:
            cause = "the worker closed its connection"
        elif status < 0:
            cause = f"crashed with {signal.Signals(-status).name}"
        else:
            cause = f"exited with status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        last_words = " ".join(self._log.read().decode(errors="replace").split())
        return f"{cause}; last output: {last_words}" if last_words else cause


def _stop_if_interrupted() -> None:
    if interrupted.is_set():
        raise KeyboardInterrupt


def _worker_variables(device: Device, index: int) -> dict[str, str]:
    if device == "cpu":
        # Without these, page faults and thread pools set processes apart by up to 50%.
        steady = {
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**32),
            "OMP_NUM_THREADS": "1",
        }
        return {**steady, **os.environ, "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    variables["TEARDOWN_CUPTI"] = "0"  # or torch may do it in a thread, during our next trace
    if card := find_card(index):
        variables["CUDA_VISIBLE_DEVICES"] = card.uuid
    return variables
