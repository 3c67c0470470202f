"""The answer at the foot of a table: each problem's winner, and each implementation's mean."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import exp, log
from statistics import fmean

from attnbench.core.case import Case
from attnbench.core.results import Result
from attnbench.store.baselines import Comparison
from attnbench.text.wording import counted
from attnbench.verdict.peers import Entry, fastest_first
from attnbench.verdict.totals import Total, find_totals


def contender(case: Case) -> str:
    """The implementation with its knobs."""
    return " ".join([case.impl, *case.knob_words])


def totals_of(results: Sequence[Result]) -> list[Total]:
    return find_totals((Entry.of(each), each.case, each.shares) for each in results if each.shares)


def winners(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Each problem that had rivals, its fastest, and by how much."""
    for problem, group in groupby((row.result for row in rows), lambda one: one.case.problem):
        entries = fastest_first(map(Entry.of, group))
        if len(entries) < 2 or not entries[0].time:
            continue
        best, second = entries[:2]
        notes = ["the only one that was timed"]
        if best.time and second.time:
            lead = second.time.value / best.time.value
            notes = [f"{lead:.2f}× faster than {contender(second.source.case)}"]
            notes += ["which had a dense mask"] * second.dense_mask
            verdict = best.against(second)
            notes += ["within the noise"] * (verdict == "same")
            notes += ["inconclusive"] * (verdict == "inconclusive")
            notes += best.source.concessions
        yield problem, contender(best.source.case), ", ".join(notes)


def mean_speedups(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Geometric means, weighted by layers. Speed-ups over different baselines are never mixed."""
    speedups: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for row in rows:
        if not (row.speedup and row.baseline) or row.baseline is row.result:
            continue
        if not (row.result.dense_mask or row.baseline.dense_mask):
            pair = contender(row.baseline.case), contender(row.result.case)
            speedups[pair].append((log(row.speedup), row.result.layers or 1))
    means = {pair: exp(fmean(*zip(*own, strict=True))) for pair, own in speedups.items()}
    for baseline, name in sorted(means, key=lambda pair: (pair[0], -means[pair])):
        own = speedups[baseline, name]
        weighted = ", weighted by layers" * (len({layers for _, layers in own}) > 1)
        over = f"over {baseline}, on {counted(len(own), 'problem')}{weighted}"
        yield name, f"{means[baseline, name]:.2f}×", over
