"""The answer at the foot of a table: each problem's winner, and each implementation's mean."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import geometric_mean

from attnbench.runs.baselines import Comparison
from attnbench.runs.noise import is_clearly_slower, noise
from attnbench.wording import counted
from attnbench.workload.case import Case


def contender(case: Case) -> str:
    """The implementation with its knobs."""
    return case.id.replace(f"/{case.problem}", "", 1).replace("/", " ")


def winners(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Each problem that had rivals, its fastest, and by how much."""
    for problem, group in groupby((row.outcome for row in rows), lambda one: one.case.problem):
        peers = list(group)
        timed = sorted(
            (one for one in peers if one.flops_per_second),
            key=lambda one: one.measurement.seconds or 0,
        )
        if len(timed) > 1:
            best, second = (one.measurement for one in timed[:2])
            assert best.seconds and second.seconds
            lead = f"{second.seconds / best.seconds:.2f}× faster than {contender(timed[1].case)}"
            is_clear = is_clearly_slower(second, best, noise(best, second))
            notes = ["which had a dense mask"] * second.dense_mask
            notes += [*([] if is_clear else ["within the noise"]), *best.concessions]
            yield problem, contender(timed[0].case), ", ".join([lead, *notes])
        elif timed and len(peers) > 1:
            yield problem, contender(timed[0].case), "the only one that was timed"


def mean_speedups(rows: Sequence[Comparison]) -> Iterator[tuple[str, str, str]]:
    """Geometric means. Speed-ups over different baselines are never mixed."""
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        if not (row.speedup and row.baseline) or row.baseline is row.outcome:
            continue
        if not (row.outcome.measurement.dense_mask or row.baseline.measurement.dense_mask):
            speedups[contender(row.baseline.case), contender(row.outcome.case)].append(row.speedup)
    for (baseline, name), own in sorted(
        speedups.items(), key=lambda item: (item[0][0], -geometric_mean(item[1]))
    ):
        over = f"over {baseline}, on {counted(len(own), 'problem')}"
        yield name, f"{geometric_mean(own):.2f}×", over
