"""Runs each contender against the default as the gate would, in fresh pairs of processes.

The fastest of many noisy timings flatters itself, so the screening's own times decide nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from attnbench.core.pairs import SIDES, SideName
from attnbench.measure.pair import OwnJob, WorkerPair
from attnbench.project.subject import Subject
from attnbench.store.pair_logs import log_a_pair
from attnbench.store.saved_gates import CaseLog
from attnbench.sweep.model import Job
from attnbench.tune.screen import Screening
from attnbench.tune.space import with_setting
from attnbench.verdict.evidence import Difference, call_timings

PAIRS = 3
SMALLEST_GAIN = 0.01  # less is not worth a change of defaults

Verdict = Literal["faster", "default", "unopposed", "none"]


@dataclass(frozen=True)
class Result:
    """`faster`: the contender won. `default`: it did not. `unopposed`: the default does not run."""

    screening: Screening
    paired: Difference | None = None  # base is the default, and head the contender

    @property
    def verdict(self) -> Verdict:
        if self.screening.default.status != "ok":
            return "unopposed" if self.screening.fastest else "none"
        paired = self.paired
        if paired and paired.ratio and paired.high:
            return "faster" if paired.high < 1 and paired.ratio <= 1 - SMALLEST_GAIN else "default"
        return "default"


def confirm(subject: Subject, screenings: Sequence[Screening]) -> list[Result]:
    contenders = {
        index: one.fastest[0]
        for index, one in enumerate(screenings)
        if one.fastest and one.default.status == "ok"
    }
    paired = dict(zip(contenders, _run_pairs(subject, list(contenders.values())), strict=True))
    return [Result(one, paired.get(index)) for index, one in enumerate(screenings)]


def _run_pairs(subject: Subject, jobs: Sequence[Job]) -> list[Difference | None]:
    logs = [CaseLog(sweep=job.sweep, id=job.case.id, pairs=[]) for job in jobs]
    sides: dict[SideName, OwnJob] = {
        "base": lambda job: with_setting(job, ()),
        "head": lambda job: job,
    }
    with WorkerPair(sides, dict.fromkeys(SIDES, subject)) as pair:
        if any(job.case.device == "cuda" for job in jobs):
            pair.take_the_card()
        for _ in range(PAIRS):
            for job, log in zip(jobs, logs, strict=True):
                if not log.failed:
                    log_a_pair(pair, job, log)
            pair.close(keep_judges=True)
    return [timing.metric if timing else None for timing in call_timings(logs)]
