"""Finished builds, kept between runs. Each stays in place, as it may hold its own path."""

import fcntl
import json
import os
import re
import secrets
import shutil
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from attnbench.core.digest import digest
from attnbench.core.errors import UsageError, print_warning
from attnbench.core.scratch import Scratch
from attnbench.project.config import CONFIG_NAME, Project
from attnbench.project.outside import can_trace, is_unchanged, read_trace, tracer

CACHE_VARIABLE = "ATTNBENCH_BUILD_CACHE"
BUILDS_KEPT = 8
_DONE, _IN_USE = "done", "in-use.lock"

Build = Callable[[Path, Sequence[str]], None]  # takes a folder, and what to start commands with


class Lease:
    """The tree at `top` stays for as long as this object does."""

    def __init__(self, top: Path, release: Callable[[], object]) -> None:
        self.top = top
        self.read: Sequence[str] = ()  # what its build read, from `top`, if that was watched
        weakref.finalize(self, release)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "attnbench")


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache() / "builds").resolve()


def temporary_build(build: Build) -> Lease:
    scratch = Scratch()
    lease = Lease(scratch.path, lambda: scratch.close())
    build(lease.top, ())
    return lease


def cached_build(project: Project, key: str, extras: Mapping[str, str], build: Build) -> Lease:
    """A build with this key serves if nothing that it read has changed since.

    `extras` are the files that the key leaves out, with their content. Runs that want the same
    build wait for the first. One that fails is not kept.
    """
    kept = project.asv_config.get("build_cache_size", BUILDS_KEPT)
    if type(kept) is not int or kept < 0:
        raise UsageError(f'{CONFIG_NAME}: "build_cache_size" must be a number of builds')
    if not kept:
        return temporary_build(build)
    if not can_trace():
        _say_not_cached("that needs strace, to see which files it reads")
        return temporary_build(build)
    folder = cache_folder() / re.sub(
        r"\W", "_", str(project.asv_config.get("project") or "project")
    )
    try:
        turn = _lease(folder / key)
    except OSError as error:
        _say_not_cached(str(error))
        return temporary_build(build)
    with _locked(turn.top.with_name("building.lock")):
        earlier = (_lease(done.parent) for done in list(folder.glob(f"{key}-*/{_DONE}")))
        lease = next((one for one in earlier if _serves(one, extras)), None)
        if lease:
            lease.top.with_name(_DONE).touch()
        else:
            # In a new place, as another run may be using one that no longer serves.
            lease = _lease(folder / f"{key}-{secrets.token_hex(4)}")
            _build_and_record(lease, extras, build)
    _evict(folder, kept)
    return lease


def _serves(lease: Lease, extras: Mapping[str, str]) -> bool:
    try:
        record = json.loads(lease.top.with_name(_DONE).read_bytes())
    except (OSError, ValueError):
        return False
    lease.read = [*record.get("inside", ()), *record["outside"]]
    is_same_inside = record["extras"] in (None, digest(sorted(extras.items())))
    return lease.top.is_dir() and is_same_inside and is_unchanged(record["outside"])


def _build_and_record(lease: Lease, extras: Mapping[str, str], build: Build) -> None:
    top, log = lease.top, lease.top.with_name("trace")
    log.touch()
    began = log.stat().st_ctime_ns
    try:
        build(top, tracer(log))
        reads = read_trace(log, top, began=began)
    finally:
        log.unlink()
    lease.read = [*reads.inside, *reads.outside]
    if reads.doubt:
        _say_not_cached(reads.doubt)
        return
    read_extras = digest(sorted(extras.items())) if reads.inside & extras.keys() else None
    record = {"extras": read_extras, "inside": sorted(reads.inside), "outside": reads.outside}
    top.with_name(_DONE).write_text(json.dumps(record))


def _say_not_cached(why: str) -> None:
    print_warning(f"this build is not cached: {why}")


def _lease(entry: Path) -> Lease:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _locked(entry.parent / "entries.lock"):
        entry.mkdir(exist_ok=True)
        lock = os.open(entry / _IN_USE, os.O_CREAT | os.O_RDWR, 0o666)
        fcntl.flock(lock, fcntl.LOCK_SH)

    def release() -> None:
        if not (entry / _DONE).exists():
            shutil.rmtree(entry / "tree", ignore_errors=True)
        os.close(lock)

    return Lease(entry / "tree", release)


def _evict(folder: Path, kept: int) -> None:
    """Deletes the builds that were used longest ago, and what failed or killed ones left."""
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
