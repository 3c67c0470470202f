"""Finished builds, kept between runs. Each stays in place, as it may hold its own path."""

import fcntl
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attnbench.errors import UsageError
from attnbench.project.config import CONFIG_NAME, Project

CACHE_VARIABLE = "ATTNBENCH_BUILD_CACHE"
BUILDS_KEPT = 8
_DONE, _IN_USE, _BUILDING = "done", "in-use.lock", "building.lock"

Build = Callable[[Path], None]


class Lease:
    """The tree at `top` stays for as long as this object does."""

    def __init__(self, top: Path, release: Callable[[], None]) -> None:
        self.top = top
        weakref.finalize(self, release)


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get(CACHE_VARIABLE) or Path(caches, "attnbench", "builds")).resolve()


def temporary_build(build: Build) -> Lease:
    top = Path(tempfile.mkdtemp(prefix="attnbench-build-")).resolve()
    lease = Lease(top, lambda: shutil.rmtree(top, ignore_errors=True))
    build(top)
    return lease


def cached_build(project: Project, key: str, build: Build) -> Lease:
    """Runs that want the same build wait for the first. One that fails is not kept."""
    kept = project.asv_config.get("build_cache_size", BUILDS_KEPT)
    if type(kept) is not int or kept < 0:
        raise UsageError(f'{CONFIG_NAME}: "build_cache_size" must be a number of builds')
    if not kept:
        return temporary_build(build)
    name = re.sub(r"\W", "_", str(project.asv_config.get("project") or "project"))
    entry = cache_folder() / name / key
    try:
        lease = _lease(entry)
    except OSError as error:
        print(f"attnbench: this build is not cached: {error}", file=sys.stderr)
        return temporary_build(build)
    with _locked(entry / _BUILDING):
        if not ((entry / _DONE).exists() and lease.top.is_dir()):
            (entry / _DONE).unlink(missing_ok=True)
            if lease.top.exists():
                shutil.rmtree(lease.top)  # what a killed build left
            try:
                build(lease.top)
            except BaseException:
                shutil.rmtree(lease.top, ignore_errors=True)
                raise
        (entry / _DONE).touch()
    _evict(entry.parent, kept)
    return lease


def _lease(entry: Path) -> Lease:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _locked(entry.parent / "entries.lock"):
        entry.mkdir(exist_ok=True)
        lock = os.open(entry / _IN_USE, os.O_CREAT | os.O_RDWR, 0o666)
        fcntl.flock(lock, fcntl.LOCK_SH)
    return Lease(entry / "tree", lambda: os.close(lock))


def _evict(folder: Path, kept: int) -> None:
    """Deletes the builds that were used longest ago, and what failed ones left."""
    with _locked(folder / "entries.lock"):
        entries = [lock.parent for lock in folder.glob(f"*/{_IN_USE}")]
        done = [entry for entry in entries if (entry / _DONE).exists()]
        done.sort(key=lambda entry: (entry / _DONE).stat().st_mtime_ns)
        for entry in set(entries) - set(done[-kept:]):
            with suppress(OSError), _locked(entry / _IN_USE, fcntl.LOCK_NB):
                (entry / _DONE).unlink(missing_ok=True)
                shutil.rmtree(entry)


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield
