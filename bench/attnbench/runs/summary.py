"""The answer at the foot of a table: each problem's winner, and each implementation's mean."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from attnbench.store.baselines import Comparison, mean_speedup
from attnbench.text.wording import counted
from attnbench.verdict.peers import Entry, fastest_first
from attnbench.verdict.totals import Total, find_totals


def totals_of(rows: Sequence[Comparison]) -> list[Total]:
    return find_totals(
        (Entry.of(row.result, row.ceilings), row.result.case, row.result.shares)
        for row in rows
        if row.result.shares
    )


def winners(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Each problem that had rivals, its fastest, and by how much."""
    for problem, group in groupby(rows, lambda row: row.result.case.problem):
        entries = fastest_first(Entry.of(row.result, row.ceilings) for row in group)
        if len(entries) < 2 or not entries[0].time:
            continue
        best, second = entries[:2]
        notes = ["the only one whose time counts"]
        if best.time and second.time:
            lead = second.time.value / best.time.value
            notes = [f"{lead:.2f}× faster than {second.source.case.contender}"]
            notes += ["which had a dense mask"] * second.dense_mask
            verdict = best.against(second)
            notes += ["within the noise"] * (verdict == "same")
            notes += ["inconclusive"] * (verdict == "inconclusive")
            notes += best.source.concessions
        yield problem, best.source.case.contender, ", ".join(notes)


def mean_speedups(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Geometric means, weighted by layers. Speed-ups over different baselines are never mixed."""
    speedups: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for row in rows:
        if not (row.speedup and row.baseline) or row.baseline is row.result or row.is_incredible:
            continue
        if not (row.result.dense_mask or row.baseline.dense_mask):
            pair = row.baseline.case.contender, row.result.case.contender
            speedups[pair].append(row)
    means = {pair: mean_speedup(own) for pair, own in speedups.items()}
    for baseline, name in sorted(means, key=lambda pair: (pair[0], -means[pair])):
        own = speedups[baseline, name]
        weighted = ", weighted by layers" * (len({row.result.layers for row in own}) > 1)
        over = f"over {baseline}, on {counted(len(own), 'problem')}{weighted}"
        yield name, f"{means[baseline, name]:.2f}×", over
