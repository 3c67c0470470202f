"""Sees whether the code under test runs between the drawing of a call's values and the call.

It could then do its work before the clock starts. Python and torch have many ways to call it there,
such as finalisers and the kernels of torch's own operators, and each of them enters a frame.
"""

import sys
from types import FrameType
from typing import Any

from attnbench.core.results import CaseFailed, Mismatch
from attnbench.project.subject import Subject

DRAWN_WITH = ("attnbench", "torch")  # even if they are among the subject's sources


class EarlyStart:
    """`watch` is for `sys.setprofile`."""

    def __init__(self, subject: Subject, sent_globals: object) -> None:
        self._subject, self._sent_globals = subject, sent_globals
        self._culprit: str | None = None

    def watch(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and not self._culprit and self._is_theirs(frame.f_globals):
            self._culprit = frame.f_code.co_qualname

    def check(self) -> None:
        if self._culprit:
            why = f"its function {self._culprit} ran on new values before the clock had started"
            raise CaseFailed("wrong", why, Mismatch(tensor="output"))

    def _is_theirs(self, space: dict[str, Any]) -> bool:
        """A user's operator runs here too, but as a copy, which has globals of its own."""
        name = str(space.get("__name__"))
        if getattr(sys.modules.get(name), "__dict__", None) is not space:
            return space is self._sent_globals
        return self._subject.owns(name) and name.partition(".")[0] not in DRAWN_WITH
