"""Taking turns on a GPU."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

from attnbench.core.errors import print_warning


class Turn:
    """A lock between processes that any number of holders within one process share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._guard = threading.Lock()
        self._holders = 0
        self._file = -1

    def __enter__(self) -> None:
        with self._guard:
            if not self._holders:
                self._file = self._lock()
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._holders -= 1
            if not self._holders:
                os.close(self._file)

    def _lock(self) -> int:
        # In a sticky folder, O_CREAT is refused on another user's file; reading it is enough.
        with suppress(FileExistsError):
            self._path.touch(exist_ok=False)
            self._path.chmod(0o644)
        file = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print_warning("waiting for another run to finish with the GPU")
            fcntl.flock(file, fcntl.LOCK_EX)
        return file
