"""Checks and briefly times every candidate, to find each search's contender."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from attnbench.core.results import Measurement
from attnbench.measure.precompile import precompile
from attnbench.measure.supervisor import Supervisor
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job
from attnbench.tune.space import Search

# Confirming starts six workers, so searches share that until they have taken this long.
BATCH_SECONDS = 60.0

Tried = tuple[Job, Measurement]


@dataclass(frozen=True)
class Screening:
    job: Job  # with no knob set
    default: Measurement
    tried: tuple[Tried, ...]

    @property
    def fastest(self) -> Tried | None:
        right = [one for one in self.tried if one[1].status == "ok"]
        return min(right, key=lambda one: one[1].seconds or 0.0, default=None)


def screen(
    subject: Subject, searches: Sequence[Search], on_job: Callable[[Job], None]
) -> Iterator[list[Screening]]:
    """In batches, so that each can be confirmed and written before the next is begun."""
    precompile(subject, [job for one in searches for job in (one.default, *one.candidates)])
    waiting = deque(searches)
    while waiting:
        batch: list[Screening] = []
        deadline = time.monotonic() + BATCH_SECONDS
        with Supervisor(subject) as supervisor:
            while waiting and (not batch or time.monotonic() < deadline):
                batch.append(_screen(supervisor, waiting.popleft(), on_job))
        yield batch


def _screen(supervisor: Supervisor, search: Search, on_job: Callable[[Job], None]) -> Screening:
    def measure(job: Job) -> Measurement:
        on_job(job)
        return _measure(supervisor, job)

    default = measure(search.default)
    tried = tuple((job, _on_path(measure(job), default)) for job in search.candidates)
    return Screening(search.default, default, tried)


def _measure(supervisor: Supervisor, job: Job) -> Measurement:
    measurement = supervisor.measure(job, quick=job.case.device == "cuda")
    if measurement.timer == "interpreter":
        return Measurement(status="skipped", reason="the interpreter's times mean nothing")
    return measurement


def _on_path(candidate: Measurement, default: Measurement) -> Measurement:
    """Some settings send flash down its other path, whose defaults are not the ones being tuned."""
    if candidate.backend and default.backend and candidate.backend != default.backend:
        return Measurement(status="skipped", reason=f"it leaves the {default.backend} path")
    return candidate
