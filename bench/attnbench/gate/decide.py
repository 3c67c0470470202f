"""From recordings to a verdict. A live gate and a replay both decide here, from the same data."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from attnbench.core.metrics import METRICS, RED
from attnbench.gate.disturbances import cause_of_doubt, low_clocks, moved_control
from attnbench.gate.failures import base_answered, rule_on_failure, way_out
from attnbench.gate.gaps import gaps_among, note_on_unloaded
from attnbench.gate.limits import rule_on_host, rule_on_readings, rule_on_time
from attnbench.gate.repeatability import rule_on_repeatability
from attnbench.gate.shards import missing_shards
from attnbench.gate.verdicts import CASE_VERDICTS, CaseReport, GateVerdict, Report, Ruling, badness
from attnbench.store.saved_gates import CaseLog, Recording
from attnbench.text.wording import counted
from attnbench.verdict.evidence import (
    Difference,
    Readings,
    Timing,
    as_ratio,
    call_timings,
    host_timings,
)

TESTS_A_CASE = 2  # device time and host time


def decide(*recordings: Recording, merging: bool = False) -> Report:
    """`merging` says that these should be all the shards of one gate."""
    cases = tuple(case for recording in recordings for case in judge_cases(recording))
    verdict, reason = _conclude(cases)
    notes = [note for recording in recordings for note in recording.notes]
    doubtful = (case.log for case in cases if case.verdict == "inconclusive")
    notes += filter(None, map(way_out, doubtful))
    missing = missing_shards(recordings) if merging else None
    refusals = (recording.refusal for recording in recordings)
    gaps = [gap for recording in recordings for gap in recording.gaps]
    gaps += gaps_among(cases) if verdict == "pass" else ()
    obstacles = list(dict.fromkeys(filter(None, [*refusals, missing, *gaps])))
    if obstacles and verdict != "fail":
        verdict, reason = "inconclusive", obstacles.pop(0)
    notes += obstacles
    notes += note_on_unloaded(recordings) if verdict == "pass" else ()
    first = recordings[0] if recordings else Recording(cases=[])
    if first.shard and not merging:
        notes.append(f"This is shard {first.shard.index}/{first.shard.count} alone.")
    return Report(
        verdict=verdict,
        reason=reason,
        cases=cases,
        notes=tuple(dict.fromkeys(notes)),
        device=", ".join(sorted({each.device for each in recordings if each.device})) or None,
        base=first.base,
        head=first.head,
    )


def judge_cases(recording: Recording) -> list[CaseReport]:
    cards = {case.card for case in recording.cases}
    judged = {index: case for card in cards for index, case in judge_card(recording, card).items()}
    return [judged[index] for index in sorted(judged)]


def judge_card(recording: Recording, card: int | None) -> dict[int, CaseReport]:
    """Noise and controls are a card's own, so its cases are judged alone, at the whole gate's rate.

    They come by their places in the recording.
    """
    own = {index: case for index, case in enumerate(recording.cases) if case.card == card}
    cases, all_cases = list(own.values()), recording.shard.all_cases if recording.shard else 0
    tests = TESTS_A_CASE * max(len(recording.cases), all_cases)
    calls, hosts = call_timings(cases), host_timings(cases)
    # A control speaks for its own device: keyed by whether that is the CPU.
    moved = {
        case.timer == "wall": reason
        for case, call in zip(cases, calls, strict=True)
        if (reason := moved_control(case, call))
    }
    refused = recording.refusal and "a side ran code that is not its own"
    return {
        index: _judge(case, call, host, tests, refused or moved.get(case.timer == "wall"))
        for index, case, call, host in zip(own, cases, calls, hosts, strict=True)
    }


def _judge(
    case: CaseLog, call: Timing | None, host: Timing | None, tests: int, moved: str | None
) -> CaseReport:
    if failure := rule_on_failure(case):
        return CaseReport(
            log=case, verdict=failure.verdict, reason=failure.reason, metrics=_head_alone(case)
        )
    rulings = [_rule_on_clocks(case, call, host, tests, moved)]
    rulings += [] if case.control else [rule_on_repeatability(case)]
    metrics: dict[str, Difference] = {}
    for name, metric in METRICS.items():
        if readings := Readings.of(case, name):
            metrics[name] = readings.metric
            if metric.limit.red and not (metric.timed and case.control):
                rulings.append(rule_on_readings(case, metric, readings))
    detectable = None
    if call:
        metrics["time"] = call.metric
        if case.timer == "wall":
            metrics["host"] = metrics["time"]
        smallest = as_ratio(math.log1p(case.threshold) + call.estimate.red_margin(tests))
        detectable = smallest and smallest - 1
    if host:
        metrics["host"] = host.metric
    ruling = _worst(rulings)
    if case.listed_by == "head" and ruling.verdict in ("same", "faster"):
        ruling = replace(ruling, verdict="new")
    return CaseReport(
        log=case,
        verdict=ruling.verdict,
        reason=ruling.reason,
        wants_pairs=ruling.wants_pairs,
        ratio=ruling.ratio,
        metrics=metrics,
        detectable=detectable,
    )


def _head_alone(case: CaseLog) -> dict[str, Difference]:
    if not (case.head and case.head.seconds):
        return {}
    known = {name: metric.values(case.head) for name, metric in METRICS.items()}
    return {name: Difference(head=values[0]) for name, values in known.items() if values}


def _rule_on_clocks(
    case: CaseLog, call: Timing | None, host: Timing | None, tests: int, moved: str | None
) -> Ruling:
    if case.timer == "interpreter":
        return Ruling("skipped", "interpreted: the result is right, and the time is not gated")
    if call is None:
        return Ruling("inconclusive", "the run ended before it was measured", wants_pairs=True)
    if case.base and case.head and case.base.timer != case.head.timer:
        timers = f"{case.base.timer} and {case.head.timer}"
        return Ruling("inconclusive", f"the sides had different timers: {timers}")
    if case.base and case.head and case.base.seen != case.head.seen:
        why = "the sides' masks let different pairs through: give the new mask a new name"
        return Ruling("inconclusive", why)
    if disturbance := moved or low_clocks(case):
        return Ruling("inconclusive", disturbance, wants_pairs=True)
    rulings = [rule_on_time(case, call, tests)]
    if host and not case.control:
        rulings.append(rule_on_host(case, host, tests))
    ruling = _worst(rulings)
    if ruling.verdict == "inconclusive":
        return replace(ruling, reason=f"{cause_of_doubt(case)}: {ruling.reason}")
    return ruling


def _worst(rulings: Sequence[Ruling]) -> Ruling:
    ranked = sorted(rulings, key=lambda ruling: badness(ruling.verdict, ruling.ratio))
    verdict = ranked[0].verdict
    # Once one metric is red, doubts about another are beside the point.
    told = [each for each in ranked if not (verdict in RED and each.verdict == "inconclusive")]
    reason = "; ".join(each.reason for each in told if each.reason) or None
    wants_pairs = any(each.wants_pairs for each in ranked)
    return replace(ranked[0], reason=reason, wants_pairs=wants_pairs)


def _conclude(cases: Sequence[CaseReport]) -> tuple[GateVerdict, str]:
    tally = Counter(case.verdict for case in cases)
    counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in CASE_VERDICTS if tally[verdict])
    summary = f"{counted(len(cases), 'case')}: {counts}"
    if RED & tally.keys():
        return "fail", summary
    if tally["inconclusive"]:
        return "inconclusive", summary
    if not cases:
        return "inconclusive", "nothing was measured: no case was selected"
    timed = [case for case in cases if "time" in case.metrics]
    if not timed:
        return "inconclusive", f"nothing was measured ({summary})"
    if all(case.log.control for case in timed):
        return "inconclusive", f"only controls were measured, and no code in `sources` ({summary})"
    if not any(
        base_answered(case.log) or case.verdict == "accepted"
        for case in timed
        if not case.log.control
    ):
        return "inconclusive", (
            f"nothing was compared, as the base has none of these kernels ({summary}). If they "
            "are the first, say so in an `accept` entry with `metric: new`"
        )
    return "pass", summary
