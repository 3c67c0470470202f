"""The figures that a recording gives for each case, before any limit is applied."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from attnbench.core.pairs import Summary
from attnbench.store.saved_gates import CaseLog
from attnbench.verdict.noise import SUSTAINED_SPREAD, pair_spread
from attnbench.verdict.paired import CPU_SPREAD, HOST_TIME_SPREAD, Estimate, estimate_peers

# An interval wider than this says nothing, and its ends overflow.
LARGEST_LOG_RATIO = math.log(1e6)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """`ratio` is head / base, between `low` and `high`. What is not known is None."""

    base: float | None = None
    head: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Timing:
    seconds: float  # the base's
    estimate: Estimate

    @property
    def metric(self) -> Difference:
        ratio = math.exp(self.estimate.mean)
        return Difference(
            base=self.seconds,
            head=self.seconds * ratio,
            ratio=ratio,
            low=as_ratio(self.estimate.low),
            high=as_ratio(self.estimate.high),
        )


def as_ratio(log_ratio: float) -> float | None:
    return math.exp(log_ratio) if abs(log_ratio) < LARGEST_LOG_RATIO else None


def call_timings(cases: Sequence[CaseLog]) -> list[Timing | None]:
    def summaries(case: CaseLog) -> list[Summary]:
        if case.timer == "interpreter":
            return []
        wall = case.timer == "wall"
        return [pair.by_minima if wall else pair.by_medians for pair in case.pairs if pair.rounds]

    def usual_spread(case: CaseLog, seconds: float) -> float:
        if case.timer == "loop":
            return max(SUSTAINED_SPREAD, pair_spread(seconds))
        return CPU_SPREAD if case.timer == "wall" else pair_spread(seconds)

    return _timings(cases, summaries, usual_spread)


def host_timings(cases: Sequence[CaseLog]) -> list[Timing | None]:
    return _timings(
        cases,
        lambda case: [pair.host for pair in case.pairs if pair.host_rounds],
        lambda case, seconds: HOST_TIME_SPREAD,
    )


def _timings(
    cases: Sequence[CaseLog],
    summaries_of: Callable[[CaseLog], list[Summary]],
    usual_spread: Callable[[CaseLog, float], float],
) -> list[Timing | None]:
    groups: dict[float, list[tuple[int, float, list[Summary]]]] = defaultdict(list)
    for index, case in enumerate(cases):
        if not case.failed and (pairs := summaries_of(case)):
            seconds = median(pair.seconds for pair in pairs)
            groups[usual_spread(case, seconds)].append((index, seconds, pairs))
    timings: list[Timing | None] = [None] * len(cases)
    for spread, peers in groups.items():
        estimates = estimate_peers([pairs for _, _, pairs in peers], spread)
        for (index, seconds, _), estimate in zip(peers, estimates, strict=True):
            timings[index] = Timing(seconds, replace(estimate, most_pairs=cases[index].most_pairs))
    return timings


@dataclass(frozen=True)
class Readings:
    """A metric that each process reads once, such as peak memory, in each pair."""

    base: tuple[float, ...]
    head: tuple[float, ...]

    @classmethod
    def of(cls, case: CaseLog, metric: str) -> "Readings | None":
        found = [reading for pair in case.pairs if (reading := pair.reading(metric))]
        return cls(*zip(*found, strict=True)) if found else None

    @property
    def metric(self) -> Difference:
        def ratio(head: float, base: float) -> float | None:
            return head / base if base else None if head else 1.0

        base, head = median(self.base), median(self.head)
        return Difference(
            base=base,
            head=head,
            ratio=ratio(head, base),
            low=ratio(min(self.head), max(self.base)),
            high=ratio(max(self.head), min(self.base)),
        )
