"""What is tuned, and which settings are tried for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from attnbench.core.grouping import grouped
from attnbench.core.values import KnobValue
from attnbench.sweep.model import Job

Setting = tuple[tuple[str, KnobValue], ...]

USUAL_VALUES = {
    "block_m": (64, 128),
    "block_n": (32, 64, 128),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4),
}


@dataclass(frozen=True)
class Search:
    default: Job  # with no knob set
    candidates: tuple[Job, ...]


def with_setting(job: Job, setting: Setting) -> Job:
    return replace(job, case=replace(job.case, knobs=setting))


def plan_searches(jobs: Sequence[Job]) -> list[Search]:
    """One for each implementation and problem: the sweep's own settings, or else the usual ones."""
    # flash's knobs shape its forward pass alone.
    kept = (j for j in jobs if j.implementation.algorithm != "flash" or j.case.pass_ == "forward")
    searches = []
    for own in grouped(kept, lambda job: (job.case.impl, job.case.problem)).values():
        candidates = [job for job in own if job.case.knobs] or _usual_candidates(own[0])
        if candidates:
            searches.append(Search(with_setting(own[0], ()), tuple(candidates)))
    return searches


def _usual_candidates(job: Job) -> list[Job]:
    names = [name for name in USUAL_VALUES if name in job.implementation.knobs]
    points = product(*(USUAL_VALUES[name] for name in names)) if names else ()
    return [with_setting(job, tuple(zip(names, point, strict=True))) for point in points]
