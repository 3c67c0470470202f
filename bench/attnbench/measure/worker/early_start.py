"""Sees whether the code under test runs between the drawing of a call's values and the call.

It could then do its work before the clock starts. Python and torch have many ways to call it there,
such as finalisers and the kernels of torch's own operators, and each of them enters a frame. A
thread of its own needs no call, but takes CPU time.
"""

import sys
import threading
import time
from contextlib import suppress
from traceback import walk_stack
from types import FrameType
from typing import Any

from attnbench.core.results import CaseFailed, Mismatch
from attnbench.project.subject import Subject

DRAWN_WITH = ("attnbench", "torch")  # even if they are among the subject's sources
SETTLING_SECONDS = 0.02  # for a thread that served the last call to go back to waiting


class EarlyStart:
    def __init__(self, subject: Subject, sent_globals: object) -> None:
        self._subject, self._sent_globals = subject, sent_globals
        self._threads: list[tuple[str, int, int | None]] = []  # a name, an id and a CPU time
        self._culprit: str | None = None

    def watch(self) -> None:
        """Until the next call of `sys.setprofile`, which lifting the seal makes."""
        tops, theirs = sys._current_frames(), []
        for thread in {*threading.enumerate()} - {threading.current_thread()}:
            frames = walk_stack(top) if (top := tops.get(thread.ident or 0)) else ()
            names = [frame.f_code.co_qualname for frame, _ in frames if self._is_theirs(frame)]
            if names and thread.native_id:
                theirs.append((names[-1], thread.native_id))
        if theirs:
            time.sleep(SETTLING_SECONDS)
        self._threads = [(name, native_id, _cpu_time(native_id)) for name, native_id in theirs]
        sys.setprofile(self._see)

    def check(self) -> None:
        if self._culprit:
            why = f"its function {self._culprit} ran on new values before the clock had started"
            raise CaseFailed("wrong", why, Mismatch(tensor="output"))

    def _see(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "call" and self._is_theirs(frame):
            self._culprit = self._culprit or frame.f_code.co_qualname
        elif event == "c_call" and callee is sys.setprofile:
            ran = (name for name, thread, before in self._threads if _cpu_time(thread) != before)
            self._culprit = self._culprit or next(ran, None)

    def _is_theirs(self, frame: FrameType) -> bool:
        """A user's operator runs here too, but as a copy, which has globals of its own."""
        name = str(frame.f_globals.get("__name__"))
        if getattr(sys.modules.get(name), "__dict__", None) is not frame.f_globals:
            return frame.f_globals is self._sent_globals
        return self._subject.owns(name) and name.partition(".")[0] not in DRAWN_WITH


def _cpu_time(native_id: int) -> int | None:
    """By Linux's id for a thread's clock: `pthread_getcpuclockid` may crash once it has ended."""
    with suppress(OSError):
        return time.clock_gettime_ns(~native_id << 3 | 6)
    return None
