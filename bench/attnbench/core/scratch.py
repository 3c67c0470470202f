"""Temporary folders. One that a killed run left is deleted by the next run that makes one there."""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX, _LOCK = ".attnbench-scratch-", "lock"


class Scratch:
    """An empty folder at `path`, which lasts until it is closed or no longer held."""

    def __init__(self, parent: Path | None = None) -> None:
        parent = (parent or Path(tempfile.gettempdir())).resolve()
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        own = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        # A lock ends with its process, and unlike a pid it means the same on every host.
        try:
            lock = os.open(own / "new", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError:
            own.rmdir()
            raise
        self.close = weakref.finalize(self, _remove, own, lock, os.getpid())
        with suppress(OSError):  # on a file system with no locks, it never counts as abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            (own / "new").rename(own / _LOCK)
        self.path = own / "content"
        self.path.mkdir()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


@cache  # asv writes thousands of files into one folder
def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


def _remove(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder / "content", ignore_errors=True)
        os.close(lock)  # first, as NFS cannot delete a file that is open
        shutil.rmtree(folder, ignore_errors=True)
