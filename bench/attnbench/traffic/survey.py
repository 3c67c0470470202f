"""Checks and times each case, counts its bytes, and stores both with the commit's results."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace

from attnbench.core.errors import UsageError
from attnbench.core.results import CaseFailed, Measurement, Result
from attnbench.measure.environment import name_this_machine
from attnbench.measure.ncu import Counts
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.ways import with_way
from attnbench.project.build_cache import user_cache
from attnbench.project.config import Project
from attnbench.project.git import Commit, read_commit
from attnbench.project.provenance import commit_url, uncommitted_edits
from attnbench.project.subject import Subject
from attnbench.store.files import CaseKey, Warn
from attnbench.store.recorder import Recorder
from attnbench.store.records import CountersRecord
from attnbench.sweep.model import Job
from attnbench.traffic.profiler import Profiler

# From the number of jobs, to a function to call as each starts.
Progress = Callable[[int], AbstractContextManager[Callable[[Job], None]]]


@dataclass(frozen=True)
class Traffic:
    job: Job
    measurement: Measurement
    counts: Counts | None = None

    @property
    def modelled(self) -> Result:
        return self.job.result(self.measurement)

    @property
    def result(self) -> Result:
        if self.counts is None:
            return self.modelled
        return replace(self.modelled, bytes=self.counts.hbm_bytes, bytes_source="counters")


@dataclass(frozen=True)
class Destination:
    commit: Commit
    recorder: Recorder


def find_destination(
    project: Project | None, machine: str | None, warn: Warn
) -> Destination | None:
    """The work tree is what runs, so its counts are HEAD's only if its sources are."""
    try:
        if project is None:
            raise UsageError("this is no project; `attnbench init` makes one")
        commit = read_commit(project.root, "HEAD")
        if edited := uncommitted_edits(project):
            raise UsageError(f"{edited[0]} is not committed")
    except UsageError as obstacle:
        warn(f"The counts will be shown but not stored, as {obstacle}.")
        return None
    recorder = Recorder(
        results_dir=project.root / project.results,
        machine=name_this_machine(machine),
        commit_url=commit_url(project),
        shard=None,
        quick=False,
        warn=warn,
    )
    return Destination(commit, recorder)


class Survey:
    """`found` grows as the work goes on, so that whatever stops it, the rest can be shown."""

    def __init__(self, ncu: str, destination: Destination | None, warn: Warn) -> None:
        self.found: dict[CaseKey, Traffic] = {}
        self._ncu, self._destination, self._warn = ncu, destination, warn
        if destination:
            folder = destination.recorder.results_dir / destination.recorder.machine
        else:
            folder = user_cache()
        self.log = folder / "ncu.log"

    def run(self, subject: Subject, jobs: Sequence[Job], progress: Progress) -> None:
        with Profiler(self._ncu, subject, jobs[0].case.device, self.log) as profiler:
            self._time(subject, jobs, progress)
            timed = [(job, self.found[job.key].measurement) for job in jobs]
            right = [with_way(job, one.backend) for job, one in timed if one.status == "ok"]
            self._warn(f"Counting the bytes of {len(right)} of {len(jobs)} cases under ncu")
            for job, result in profiler.count(right):
                self._add_counts(job, result)

    def _time(self, subject: Subject, jobs: Sequence[Job], progress: Progress) -> None:
        """Apart from the counting, since a profiler distorts times."""
        stored = self._stored_times(jobs)
        for job in jobs:
            if job.key in stored:
                self.found[job.key] = Traffic(job, stored[job.key])
        untimed = [job for job in jobs if job.key not in stored]
        destination = self._destination
        with Supervisor(subject) as supervisor, progress(len(untimed)) as on_job:
            supervisor.expect(untimed)
            if destination:
                destination.recorder.begin(destination.commit, supervisor, untimed)
            for job in untimed:
                on_job(job)
                traffic = self.found[job.key] = Traffic(job, supervisor.measure(job))
                if destination:
                    destination.recorder.add(job, traffic.modelled)
        if destination and untimed:
            destination.recorder.end()

    def _stored_times(self, jobs: Sequence[Job]) -> dict[CaseKey, Measurement]:
        if not (destination := self._destination):
            return {}
        stored = destination.recorder.already_measured(destination.commit, jobs)
        return {key: one for key, one in stored.items() if one.status == "ok"}

    def _add_counts(self, job: Job, result: Counts | CaseFailed) -> None:
        key = job.key
        if isinstance(result, CaseFailed):
            failed = Measurement(status=result.status, reason=f"under ncu: {result.reason}")
            self.found[key] = Traffic(job, failed)
            return
        self.found[key] = replace(self.found[key], counts=result)
        if self._destination:
            record = CountersRecord(sweep=job.sweep, id=job.case.id, **asdict(result))
            self._destination.recorder.add_counters(record)
