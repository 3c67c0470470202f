"""Enters what a pair of workers measured in its case's log."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from statistics import median

from attnbench.core.metrics import METRICS
from attnbench.core.pairs import SideName
from attnbench.core.results import Conditions, Measurement
from attnbench.measure.pair import SideRun, WorkerPair
from attnbench.store.saved_gates import CaseLog, Pair, PairedRound
from attnbench.sweep.model import Job
from attnbench.text.units import significant

DIGITS_KEPT = 5


def log_a_pair(workers: WorkerPair, job: Job, log: CaseLog) -> None:
    """Or else the failure that prevented one."""
    base, head, firsts = workers.measure(job, (log.base, log.head))
    if log.pairs and base.outcome.status != "ok":
        log.lost_pairs += 1  # a base that fails now and then must not hide a slower head
        return
    log.base, log.head = base.outcome, head.outcome
    if not log.failed:
        log.pairs.append(_pair(base, head, firsts))
    elif head.outcome.status == "ok" and head.samples:
        log.head = replace(head.outcome, samples=_shortened([median(head.samples)]))


def _pair(base: SideRun, head: SideRun, firsts: Sequence[SideName]) -> Pair:
    peaks = base.outcome.peak_bytes, head.outcome.peak_bytes
    readings = [burst.conditions for burst in (*base.rounds, *head.rounds)]
    return Pair(
        rounds=tuple(
            PairedRound(first=first, base=_shortened(old.samples), head=_shortened(new.samples))
            for first, old, new in zip(firsts, base.rounds, head.rounds, strict=False)
        ),
        # Host times are judged by their minima, so nothing else is kept.
        host_rounds=tuple(
            PairedRound(
                first=first,
                base=_shortened([min(old.samples)]),
                head=_shortened([min(new.samples)]),
            )
            for first, old, new in zip(
                firsts[::2], base.host_rounds, head.host_rounds, strict=False
            )
        ),
        peak_bytes=None if peaks[0] is None or peaks[1] is None else (peaks[0], peaks[1]),
        conditions=reduce(Conditions.worst, readings, Conditions()),
        figures=dict(_figures(base.outcome, head.outcome)),
        repeatable=(base.outcome.repeatable, head.outcome.repeatable),
    )


def _figures(base: Measurement, head: Measurement) -> Iterator[tuple[str, tuple[float, float]]]:
    for name, metric in METRICS.items():
        before, after = (_shortened(metric.values(side)) for side in (base, head))
        # A side with no `prepare` spends nothing on it, but one with no energy reading is unknown.
        is_known = before or after if metric.limit.red else before and after
        if is_known and not metric.samples:
            yield name, (sum(before), sum(after))


def _shortened(samples: Iterable[float]) -> tuple[float, ...]:
    """Rounded before anything is decided, so that a replay sees the very same numbers."""
    return tuple(significant(sample, DIGITS_KEPT) for sample in samples)
