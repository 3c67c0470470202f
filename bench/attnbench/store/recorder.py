"""Stores a run case by case, and finds where an interrupted one stopped."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.core.digest import digest
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import FAULTS, Ceilings, Result
from attnbench.measure.environment import environment_name, probe_environment
from attnbench.measure.supervisor import Supervisor
from attnbench.project.git import Commit
from attnbench.store.files import (
    CaseKey,
    RecordWriter,
    StoredFile,
    Warn,
    append,
    find_records,
    locate,
    read_records,
    read_unfinished,
    records_path,
)
from attnbench.store.records import CountersRecord, EndRecord, RunRecord
from attnbench.sweep.model import Job


@dataclass(kw_only=True)
class Recorder:
    """One command's writing to the store, for any number of commits."""

    results_dir: Path
    machine: str
    commit_url: str | None
    shard: tuple[int, int] | None
    quick: bool
    warn: Warn
    _ceilings: dict[str, Ceilings] = field(default_factory=dict)
    _writer: RecordWriter = field(init=False)
    _begun: set[Path] = field(default_factory=set)

    def standing(self, commit: Commit) -> StoredFile | None:
        here = (self.machine, self._environment_name)
        for paths in find_records(self.results_dir, commit.hash):
            if locate(paths[0])[:2] == here:
                return read_records(paths, self.warn)
        return None

    def already_measured(self, commit: Commit, jobs: Sequence[Job]) -> dict[CaseKey, Result]:
        """The jobs' full results, except those of inputs that have since been captured again."""
        stored = self.standing(commit)
        return {
            job.key: result
            for job in jobs
            if stored and job.key not in stored.quick and (result := stored.results.get(job.key))
            if not result.case.has_other_inputs(job.case)
        }

    def is_unfinished(self, commit_hash: str) -> bool:
        return bool(read_unfinished(self._path(commit_hash)))

    def resumable(self, commit: Commit, jobs: Sequence[Job]) -> dict[CaseKey, Result]:
        """Faults are tried again: whatever interrupted the run may have caused them."""
        if self.quick:
            return {}
        path = self._path(commit.hash)
        left = {(record.sweep, record.id): (record, one) for record, one in read_unfinished(path)}
        resumed = {}
        for job in jobs:
            if found := left.get(job.key):
                record, result = found
                is_same = record.recipe == _recipe(job)
                is_same &= record.inputs_digest == job.case.inputs_digest
                if is_same and result.status not in FAULTS:
                    resumed[job.key] = result
        if left:
            self._begun.add(path)
        return resumed

    def begin(self, commit: Commit, supervisor: Supervisor, jobs: Sequence[Job]) -> None:
        """Measures the ceilings of the jobs' devices, unless an earlier commit did."""
        devices = sorted({job.case.device for job in jobs})
        for device in devices:
            supervisor.prefetch(device)
        for device in devices:
            if device not in self._ceilings:
                try:
                    self._ceilings[device] = supervisor.ceilings(device)
                except AttnbenchError as error:
                    self.warn(str(error))
        run = RunRecord(
            started=round(time.time(), 3),
            commit=commit,
            environment=probe_environment(),
            ceilings=self._ceilings,
            commit_url=self.commit_url,
            shard=self.shard,
        )
        self._writer = RecordWriter(self.results_dir, self.machine, self._environment_name, run)
        self._begun.add(self._writer.path)

    def add(self, job: Job, result: Result) -> None:
        self._writer.add(result, quick=self.quick, recipe=_recipe(job))

    def add_counters(self, counters: CountersRecord) -> None:
        self._writer.add_counters(counters)

    def end(self) -> None:
        """Not until the last commit is done, so that an interrupted range resumes as a whole."""
        if not self.quick:
            for path in self._begun:
                append(path, EndRecord())

    def _path(self, commit_hash: str) -> Path:
        name = self._environment_name
        return records_path(self.results_dir, self.machine, name, commit_hash, self.shard)

    @property
    def _environment_name(self) -> str:
        return environment_name(probe_environment())


def _recipe(job: Job) -> str:
    return digest((job.implementation, job.definition) if job.definition else job.implementation)
