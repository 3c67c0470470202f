"""Follows a sweep's mask and score functions to their new names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from attnbench.sweep.model import Job


def renamed_functions(olds: Sequence[Job], news: Sequence[Job]) -> dict[str, str]:
    """Old names to new. A function keeps its name as its module moves, or is the only one to go."""
    renamed: dict[str, str] = {}
    for axis in sorted({axis for job in olds for axis in job.case.functions}):
        before, after = _functions(olds, axis), _functions(news, axis)
        gone, come = sorted(before - after), sorted(after - before)
        for old in gone:
            alike = [new for new in come if new.partition(":")[2] == old.partition(":")[2]]
            if len(alike) == 1:
                renamed[old] = alike[0]
        gone = [old for old in gone if old not in renamed]
        come = [new for new in come if new not in renamed.values()]
        if len(gone) == len(come) == 1:
            renamed[gone[0]] = come[0]
    return renamed


def with_functions(job: Job, names: Mapping[Any, str]) -> Job:
    features = tuple((axis, names.get(value, value)) for axis, value in job.case.features)
    return replace(job, case=replace(job.case, features=features))


def _functions(jobs: Sequence[Job], axis: str) -> set[str]:
    return {name for job in jobs if (name := job.case.functions.get(axis))}
