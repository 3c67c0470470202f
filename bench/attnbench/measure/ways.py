"""Gives a peer its best shot: of the ways in which it can run a case, the fastest that is right."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from math import inf
from threading import Lock

from attnbench.core.implementation import WAY
from attnbench.core.results import FAULTS, Measurement
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

# Kept, so that the two sides of a gate call a peer alike, in every pair.
_chosen: dict[object, int] = {}
_choosing_on_card: dict[int, Lock] = defaultdict(Lock)


def with_way(job: Job, way: str | None) -> Job:
    """As it is, if it has no ways."""
    entry = job.implementation
    if not entry.ways:
        return job
    return replace(job, implementation=replace(entry, kwargs={**entry.kwargs, WAY: way}))


def each_way(job: Job) -> list[Job]:
    entry = job.implementation
    if not entry.ways or WAY in entry.kwargs or WAY in dict(job.case.knobs):
        return [job]
    return [with_way(job, way) for way in entry.ways(job.case)]


def fastest_way(subject: Subject, job: Job, measure: Callable[[Job], Measurement]) -> Job:
    """The winner's time is not kept, since the best of several noisy times flatters itself."""
    candidates = each_way(job)
    if len(candidates) == 1:
        return candidates[0]

    def rank(candidate: Job) -> tuple[float, bool]:
        found = measure(candidate)
        return found.seconds or inf, found.status not in FAULTS  # a skip must not hide a fault

    is_own_code = subject.owns(job.implementation.subject_module)
    key = subject.python, subject.roots if is_own_code else (), job.key, job.case, job.timeout
    with _choosing_on_card[subject.card]:
        if key not in _chosen:
            _chosen[key] = candidates.index(min(candidates, key=rank))
    return candidates[_chosen[key]]
