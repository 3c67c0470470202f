"""One worker process: its start, the requests to it, and its end."""

import os
import signal
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from attnbench.core.case import Device
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import CaseFailed
from attnbench.measure.answer import Role
from attnbench.measure.card import Watch, find_card, gpu_turn, own_workers
from attnbench.measure.child import Forked, Launched
from attnbench.measure.environment import require_torch
from attnbench.measure.nursery import nursery_for
from attnbench.project.subject import Subject

BOOT_SCRIPT = Path(__file__).parent / "worker" / "boot.py"
START_TIMEOUT = 300.0  # importing torch from a network file system can take minutes
IMPORTED_BY_AUTOGRAD = "torch.fx.experimental.symbolic_shapes"  # at first use, and slowly
POLL_SECONDS = 0.02
LOG_TAIL_BYTES = 400

# Only the main thread gets signals. This passes Ctrl-C on to the threads that drive other cards.
interrupted = threading.Event()
# Each is given what workers print, which is otherwise dropped.
listeners: list[Callable[[str], None]] = []

_runners: defaultdict[tuple[Device, int], set["WorkerProcess"]] = defaultdict(set)  # by card
_pausing = threading.Lock()


class WorkerProcess:
    def __init__(
        self,
        subject: Subject,
        device: Device,
        *,
        on_terminal: bool = False,
        launcher: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`launcher` is a command, such as a profiler, that starts the interpreter.

        `variables` stand in for the environment that suits the device.
        """
        require_torch(subject.python)
        self._device, self._card = device, subject.card
        self.attached = self._is_attaching = self._has_answered = False
        self._is_busy = self._is_paused = False
        self._cleanup, self._ending = ExitStack(), threading.Lock()
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._channel, theirs = Pipe()
        self._cleanup.enter_context(self._channel)
        command = _command(subject)
        variables = dict(variables or _worker_variables(device, subject.card))
        with theirs:
            given = [*launcher, *command], variables, theirs.fileno(), self._log
            is_afresh = on_terminal or launcher
            self._child = Launched(*given, on_terminal=on_terminal) if is_afresh else Forked(*given)
        with suppress(ConnectionError):  # the first request will tell how it died
            self._channel.send((subject, device, None if is_afresh else (Path.cwd(), variables)))

    @property
    def alive(self) -> bool:
        return not self._channel.closed

    def begin_attaching(self, role: Role = "bare") -> None:
        """Waits for our turn on the card, and has the worker start the device."""
        if self._is_attaching:
            return
        if self._device == "cuda":
            self._cleanup.enter_context(gpu_turn(self._card))
            own_workers[self._card].add(self)
            self._cleanup.callback(own_workers[self._card].discard, self)
        if role == "runner":
            with _pausing:
                _runners[self._device, self._card].add(self)
        self._is_attaching = True
        self._send("attach", role)

    def attach(self) -> None:
        if self.attached:
            return
        self.begin_attaching()
        try:
            self._receive(START_TIMEOUT, None)
        except CaseFailed as failure:
            self.kill()
            raise AttnbenchError(
                f"no {self._device} worker could start: {failure.reason}"
            ) from None
        self.attached = True

    def request(
        self, name: str, *arguments: object, timeout: float, watch: Watch | None = None
    ) -> Any:
        """Calls a method of the worker's `Session`, or of a part of it, as in "judge.keep"."""
        _stop_if_interrupted()
        if self.attached:
            self._empty_log()
        self._send(name, *arguments)
        return self._receive(timeout, watch)

    def pause_rivals(self) -> None:
        """So that no thread of another kernel's can slow this one's timing.

        One may hold a compiler's lock, so `resume_workers` must come before any compiling.
        """
        with _pausing:
            for worker in _runners[self._device, self._card] - {self}:
                if not worker._is_busy:
                    worker._set_paused(True)

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._child.signal(signal.SIGSTOP if is_paused else signal.SIGCONT)

    def _send(self, name: str, *arguments: object) -> None:
        with _pausing:
            self._is_busy = True
            self._set_paused(False)
        with suppress(ConnectionError):  # the reply will tell how it died
            self._channel.send((name, arguments))

    def _receive(self, timeout: float, watch: Watch | None) -> Any:
        deadline = time.monotonic() + timeout
        try:
            while not self._channel.poll(POLL_SECONDS):
                _stop_if_interrupted()
                if self._child.wait(0) is not None:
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
        self._has_answered, self._is_busy = True, False
        if isinstance(reply, CaseFailed):
            raise reply
        if watch:
            watch.read()
        return reply

    def stop(self, timeout: float) -> None:
        """Lets the worker exit by itself, as a profiler needs if it is to write its report."""
        with suppress(OSError):
            self._channel.send(None)
            self._child.wait(timeout)
        self.kill()

    def begin_ending(self) -> None:
        """`kill` must follow, and waits for it."""
        if self.alive:
            self._child.begin_ending()

    def kill(self) -> None:
        with self._ending:  # after Ctrl-C, the thread that drives it may be here too
            with _pausing:
                _runners[self._device, self._card].discard(self)
            if self.alive:
                self._child.kill(has_started=self._has_answered)  # before its turn passes on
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
        status = self._child.wait(5)
        log = self._child.log
        if status is None:
            cause = "the worker closed its connection"
        elif status < 0:
            cause = f"crashed with {signal.Signals(-status).name}"
        else:
            cause = f"exited with status {status}"
        log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        last_words = " ".join(log.read().decode(errors="replace").split())
        return f"{cause}; last output: {last_words}" if last_words else cause


def resume_workers(device: Device, card: int) -> None:
    with _pausing:
        for worker in _runners[device, card]:
            worker._set_paused(False)


def start_nursery(subject: Subject, device: Device, *, for_gradients: bool = False) -> None:
    """So that torch is imported in the background."""
    require_torch(subject.python)
    nursery = nursery_for(_command(subject), _worker_variables(device, subject.card))
    if for_gradients:
        nursery.preload(IMPORTED_BY_AUTOGRAD)


def _command(subject: Subject) -> list[str]:
    return [subject.python, "-P", str(BOOT_SCRIPT)]


def _stop_if_interrupted() -> None:
    if interrupted.is_set():
        raise KeyboardInterrupt


def _worker_variables(device: Device, index: int) -> dict[str, str]:
    given = dict(os.environ) | ({"PYTHONUNBUFFERED": "1"} if listeners else {})  # it gets killed
    if device == "cpu":
        # Without these, page faults and thread pools set processes apart by up to 50%.
        steady = {
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**32),
            "OMP_NUM_THREADS": "1",
        }
        return {**steady, **given, "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    variables = {name: value for name, value in given.items() if name != "TRITON_INTERPRET"}
    variables["TEARDOWN_CUPTI"] = "0"  # or torch may do it in a thread, during our next trace
    if card := find_card(index):
        variables["CUDA_VISIBLE_DEVICES"] = card.uuid
    return variables
