"""The answer at the foot of a table: each problem's winner, and each implementation's mean."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import geometric_mean

from attnbench.store.baselines import Comparison
from attnbench.text.wording import counted
from attnbench.verdict.peers import Entry, fastest_first


def _entry(row: Comparison) -> Entry:
    entry = Entry.of(row.result)
    return entry._replace(time=None) if row.is_incredible else entry


def winners(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Each problem that had rivals, its fastest, and by how much."""
    for problem, group in groupby(rows, lambda row: row.result.case.problem):
        entries = fastest_first(map(_entry, group))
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
    """Geometric means. Speed-ups over different baselines are never mixed."""
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        if not (row.speedup and row.baseline) or row.baseline is row.result or row.is_incredible:
            continue
        if not (row.result.dense_mask or row.baseline.dense_mask):
            speedups[row.baseline.case.contender, row.result.case.contender].append(row.speedup)
    for (baseline, name), own in sorted(
        speedups.items(), key=lambda item: (item[0][0], -geometric_mean(item[1]))
    ):
        over = f"over {baseline}, on {counted(len(own), 'problem')}"
        yield name, f"{geometric_mean(own):.2f}×", over
