"""The stored truth: `<results>/<machine>/records/<commit>-<environment>.jsonl`, append-only.

A shard writes a file of its own beside that one, so that shards merge by copying files.
"""

import fcntl
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.drafts import STORE_IS_INTACT, naming_failures
from attnbench.core.errors import first_fault, print_warning
from attnbench.core.grouping import grouped
from attnbench.core.results import Kernel, Result
from attnbench.project.git import Commit
from attnbench.store.packing import kernel_key, pack, unpack
from attnbench.store.records import (
    CaseRecord,
    CountersRecord,
    EndRecord,
    KernelRecord,
    Record,
    RunRecord,
    decode,
    encode,
)

CaseKey = tuple[str, str]  # the sweep's name and the case's id
Warn = Callable[[str], None]

_SHARD_SUFFIX = re.compile(r"\.shard-\d+-of-\d+$")


@dataclass(frozen=True, kw_only=True)
class StoredFile:
    """What stands for one commit on one machine in one environment, with its shards merged."""

    machine: str
    environment_name: str
    runs: tuple[RunRecord, ...]  # oldest first; never empty
    results: dict[CaseKey, Result]
    counters: dict[CaseKey, CountersRecord]
    quick: frozenset[CaseKey] = frozenset()  # the results that only `--quick` has measured
    is_unfinished: bool = False  # a run was interrupted, or is still going

    @property
    def commit(self) -> Commit:
        return self.runs[-1].commit

    @property
    def missing_shards(self) -> list[int]:
        """Those that never ran, if the latest run was a shard."""
        _, count = self.runs[-1].shard or (0, 0)
        seen = {run.shard for run in self.runs}
        return [index for index in range(1, count + 1) if (index, count) not in seen]


def find_records(results_dir: Path, commit: str = "") -> list[list[Path]]:
    """Groups of files for `read_records`. They are independent, and may be read in parallel."""
    paths = sorted(results_dir.glob(f"*/records/{commit[:12]}*.jsonl"))
    return list(grouped(paths, locate).values())


def locate(path: Path) -> tuple[str, str, str]:
    """The machine, the environment's name and the commit that a records file is named for."""
    commit, _, environment_name = _SHARD_SUFFIX.sub("", path.stem).partition("-")
    return path.parent.parent.name, environment_name, commit


def read_records(paths: Sequence[Path], warn: Warn = print_warning) -> StoredFile | None:
    """A case's latest measurement stands. What cannot be read is named and stepped over."""
    runs: list[RunRecord] = []
    standing: dict[CaseKey, tuple[tuple[bool, float], Result]] = {}
    counters: dict[CaseKey, CountersRecord] = {}
    unfinished: set[Path] = set()
    for path in paths:
        started = 0.0
        for record, result in _read_lines(path, warn):
            if isinstance(record, CaseRecord) and result:
                key, rank = (record.sweep, record.id), (not record.quick, started)
                if key not in standing or rank >= standing[key][0]:
                    if key in standing and result.case.has_other_inputs(standing[key][1].case):
                        counters.pop(key, None)  # they were counted on the old values
                    standing[key] = rank, result
                if not record.quick:
                    unfinished.add(path)
            elif isinstance(record, EndRecord):
                unfinished.discard(path)
            elif isinstance(record, RunRecord):
                runs.append(record)
                # Within a file the later line stands, whatever the clock said.
                started = max(started, record.started)
            elif isinstance(record, CountersRecord):
                counters[record.sweep, record.id] = record
    if not runs:
        if standing:
            warn(f"stepped over {paths[0]}: no line says which commit it is for")
        return None
    machine, environment_name, _ = locate(paths[0])
    stored = StoredFile(
        machine=machine,
        environment_name=environment_name,
        runs=tuple(sorted(runs, key=lambda run: run.started)),
        results={key: result for key, (_, result) in standing.items()},
        counters=counters,
        quick=frozenset(key for key, ((is_full, _), _) in standing.items() if not is_full),
        is_unfinished=bool(unfinished),
    )
    if missing := stored.missing_shards:
        warn(f"{stored.commit.hash[:8]} on {machine}: nothing yet from shards {missing}")
    return stored


def read_unfinished(path: Path) -> list[tuple[CaseRecord, Result]]:
    """The full measurements that were stored since the last run that came to its end."""
    cases: list[tuple[CaseRecord, Result]] = []
    with suppress(OSError):
        if path.read_bytes().endswith(encode(EndRecord())):  # as nearly all do
            return cases
    for record, result in _read_lines(path, warn=lambda _: None):
        if isinstance(record, EndRecord):
            cases.clear()
        elif isinstance(record, CaseRecord) and result and not record.quick:
            cases.append((record, result))
    return cases


def _read_lines(path: Path, warn: Warn) -> Iterator[tuple[Record | None, Result | None]]:
    kernels: dict[str, Kernel] = {}
    problems = []
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    record = decode(line) if line.strip() else None
                    if isinstance(record, KernelRecord):
                        kernels[record.key] = record.kernel
                    result = unpack(record, kernels) if isinstance(record, CaseRecord) else None
                except ValueError as error:
                    problems.append(f"line {number} ({first_fault(error)})")
                else:
                    yield record, result
    except OSError as error:
        warn(f"stepped over {path}: {error.strerror}")
    if problems:
        others = f" and {len(problems) - 1} more" if problems[1:] else ""
        warn(f"{path}: stepped over {problems[0]}{others}")


def records_path(
    results_dir: Path,
    machine: str,
    environment_name: str,
    commit: str,
    shard: tuple[int, int] | None = None,
) -> Path:
    suffix = f".shard-{shard[0]}-of-{shard[1]}" if shard else ""
    return results_dir / machine / "records" / f"{commit[:12]}-{environment_name}{suffix}.jsonl"


class RecordWriter:
    """Appends a run's line, and then its results. Each is in the file when its call returns."""

    def __init__(
        self, results_dir: Path, machine: str, environment_name: str, run: RunRecord
    ) -> None:
        self.path = records_path(results_dir, machine, environment_name, run.commit.hash, run.shard)
        self._kernels: set[Kernel] = set()
        append(self.path, run)

    def add(self, *results: Result, quick: bool = False, recipe: str = "") -> None:
        kernels = {each.untimed: None for one in results for each in one.kernels}
        new = [kernel for kernel in kernels if kernel not in self._kernels]
        append(
            self.path,
            *(KernelRecord(key=kernel_key(kernel), kernel=kernel) for kernel in new),
            *(pack(result, quick=quick, recipe=recipe) for result in results),
        )
        self._kernels.update(new)

    def add_counters(self, *counters: CountersRecord) -> None:
        append(self.path, *counters)


def append(path: Path, *records: Record) -> None:
    """Adds all of the lines or none, and takes turns with other processes."""
    text = b"".join(map(encode, records))
    with naming_failures(path, after=STORE_IS_INTACT):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                text = b"\n" + text  # a line that a crash cut short must not swallow the next
            try:
                while text:
                    text = text[file.write(text) :]
            except OSError:
                file.truncate(size)
                raise
