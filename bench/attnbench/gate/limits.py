"""Holds each metric against its limit, as widened by any `accept` entry."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from attnbench.core.metrics import METRICS, Metric
from attnbench.gate.verdicts import Ruling
from attnbench.store.saved_gates import CaseLog
from attnbench.text import units
from attnbench.text.wording import change, percent
from attnbench.verdict.evidence import Readings, Timing
from attnbench.verdict.paired import PAIRS_FOR_RED, Finding, compare

TIME, HOST = METRICS["time"], METRICS["host"]
# A likely speed-up is green already, so only this many pairs go into confirming it.
PAIRS_FOR_FASTER = 5


def rule_on_time(case: CaseLog, timing: Timing, tests: int) -> Ruling:
    ruling = _rule_on_clock(case, TIME, timing, case.threshold, tests)
    faster_below = -math.log1p(case.threshold)
    if ruling.verdict != "same" or timing.estimate.mean >= faster_below:
        return ruling
    if timing.estimate.high < faster_below:
        return replace(ruling, verdict="faster", reason=f"time {change(ruling.ratio)}")
    return replace(ruling, wants_pairs=timing.estimate.pairs < PAIRS_FOR_FASTER)


def rule_on_host(case: CaseLog, timing: Timing, tests: int) -> Ruling:
    limit = HOST.limit.share or case.threshold
    return _rule_on_clock(case, HOST, timing, max(limit, HOST.limit.slack / timing.seconds), tests)


def rule_on_readings(case: CaseLog, metric: Metric, readings: Readings) -> Ruling:
    """Red only if every pair agrees: an autotuner, or a busy host, can move a single reading."""
    base, head = median(readings.base), median(readings.head)
    usual_limit = metric.limit.share or case.threshold

    def find(limit: float) -> Finding:
        def most(old: float) -> float:
            return old + max(old * limit, metric.limit.slack)

        # No share of nothing could say how much is accepted, so any entry accepts it.
        if head <= most(base) or (not base and limit > usual_limit):
            return "within"
        always = min(readings.head) > most(max(readings.base))
        return "beyond" if always and len(readings.head) >= PAIRS_FOR_RED else "doubtful"

    growth = f" {change(head / base)}" if base else ""
    what = f"{metric.title}{growth} ({metric.show(base)} to {metric.show(head)})"
    ruling = _rule(case, metric, usual_limit, find, what)
    return ruling if ruling.verdict == "same" else replace(ruling, ratio=head / (base or 1e-9))


def _rule_on_clock(
    case: CaseLog, metric: Metric, timing: Timing, usual_limit: float, tests: int
) -> Ruling:
    def find(limit: float) -> Finding:
        return compare(timing.estimate, limit=limit, ruled_out=limit + usual_limit, tests=tests)

    ratio = math.exp(timing.estimate.mean)
    times = f"{units.seconds(timing.seconds)} to {units.seconds(timing.seconds * ratio)}"
    what = f"{metric.title} {change(ratio)} ({times})"
    ruling = _rule(case, metric, usual_limit, find, what)
    return ruling if metric is HOST and ruling.verdict == "same" else replace(ruling, ratio=ratio)


def _rule(
    case: CaseLog,
    metric: Metric,
    limit: float,
    find: Callable[[float], Finding],
    what: str,
) -> Ruling:
    finding = find(limit)
    if finding == "within":
        return Ruling("same")
    bound = f"the limit of {percent(limit)}"
    for accept in case.accept:
        if accept.metric == metric.name and accept.up_to is not None and accept.up_to > limit:
            limit, finding = accept.up_to, find(accept.up_to)
            bound = f"the accepted {percent(limit)} ({accept.reason})"
            if finding == "within":
                return Ruling("accepted", f"{what}, within {bound}")
    if finding == "beyond":
        assert metric.limit.red
        return Ruling(metric.limit.red, f"{what}, beyond {bound}")
    return Ruling("inconclusive", f"{what} cannot be told from {bound}", wants_pairs=True)
