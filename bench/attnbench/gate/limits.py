"""Holds each metric against its limit, as widened by any `accept` entry."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from attnbench import units
from attnbench.compare.evidence import Peaks, Timing
from attnbench.compare.recording import CaseLog
from attnbench.compare.statistics import PAIRS_FOR_RED, Finding, compare
from attnbench.gate.verdicts import CaseVerdict, MetricName, Ruling
from attnbench.wording import change, percent

HOST_SHARE = 0.25
HOST_SECONDS = 10e-6
# A likely speed-up is green already, so only this many pairs go into confirming it.
PAIRS_FOR_FASTER = 5


def rule_on_time(case: CaseLog, timing: Timing, tests: int) -> Ruling:
    ruling = _rule_on_clock(case, "time", timing, case.threshold, tests)
    faster_below = -math.log1p(case.threshold)
    if ruling.verdict != "same" or timing.estimate.mean >= faster_below:
        return ruling
    if timing.estimate.high < faster_below:
        return replace(ruling, verdict="faster", reason=f"time {change(ruling.ratio)}")
    return replace(ruling, wants_pairs=timing.estimate.pairs < PAIRS_FOR_FASTER)


def rule_on_host(case: CaseLog, timing: Timing, tests: int) -> Ruling:
    limit = max(HOST_SHARE, HOST_SECONDS / timing.seconds)
    return _rule_on_clock(case, "host", timing, limit, tests)


def rule_on_memory(case: CaseLog, peaks: Peaks) -> Ruling:
    base, head = median(peaks.base), median(peaks.head)

    def find(limit: float) -> Finding:
        if head <= base * (1 + limit):
            return "within"
        always = min(peaks.head) > max(peaks.base) * (1 + limit)
        return "beyond" if always and len(peaks.head) >= PAIRS_FOR_RED else "doubtful"

    growth = f" {change(head / base)}" if base else ""
    what = f"peak memory{growth} ({units.size(base)} to {units.size(head)})"
    ruling = _rule(case, "memory", case.threshold, find, what, red="more-memory")
    return ruling if ruling.verdict == "same" else replace(ruling, ratio=head / max(base, 1))


def _rule_on_clock(
    case: CaseLog, metric: MetricName, timing: Timing, usual_limit: float, tests: int
) -> Ruling:
    def find(limit: float) -> Finding:
        return compare(timing.estimate, limit=limit, ruled_out=limit + usual_limit, tests=tests)

    ratio = math.exp(timing.estimate.mean)
    times = f"{units.seconds(timing.seconds)} to {units.seconds(timing.seconds * ratio)}"
    what = f"{'host time' if metric == 'host' else 'time'} {change(ratio)} ({times})"
    ruling = _rule(case, metric, usual_limit, find, what, red="slower")
    return ruling if (metric, ruling.verdict) == ("host", "same") else replace(ruling, ratio=ratio)


def _rule(
    case: CaseLog,
    metric: MetricName,
    limit: float,
    find: Callable[[float], Finding],
    what: str,
    *,
    red: CaseVerdict,
) -> Ruling:
    finding = find(limit)
    if finding == "within":
        return Ruling("same")
    bound = f"the limit of {percent(limit)}"
    for accept in case.accept:
        if accept.metric == metric and accept.up_to is not None and accept.up_to > limit:
            limit, finding = accept.up_to, find(accept.up_to)
            bound = f"the accepted {percent(limit)} ({accept.reason})"
            if finding == "within":
                return Ruling("accepted", f"{what}, within {bound}")
    if finding == "beyond":
        return Ruling(red, f"{what}, beyond {bound}")
    return Ruling("inconclusive", f"{what} cannot be told from {bound}", wants_pairs=True)
