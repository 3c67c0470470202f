"""What may be a regression, though the noise leaves it unproven. Pure functions over arrays.

The step finder must be sure, so on a short or noisy series it says nothing. This is the net under
it. Series are logarithms, in which higher is worse.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import median_low

import numpy as np

from attnbench.verdict.jumps import LARGE, LONG, Floats
from attnbench.verdict.steps import Shift


def find_doubts(
    costs: Floats, bars: Floats, *, known: Sequence[Shift], breaks: Collection[int]
) -> Iterator[Shift]:
    """Rises that `known` lacks. `bars` has, for each move, the least that could be a change."""
    edges = {0, len(costs), *breaks, *(at for shift in known for at in (shift.first, shift.last))}
    in_creep = {shift.first for shift in known if shift.first < shift.last}
    for start, end in pairwise(sorted(edges)):
        if start not in in_creep:
            yield from _lasting_rise(costs, bars, start, end)
            if len(costs) < LONG:  # in a long series, they are noise far more often than not
                yield from _reverted_rises(costs, bars, start, end)


def _lasting_rise(costs: Floats, bars: Floats, start: int, end: int) -> Iterator[Shift]:
    """Every result after it is worse than all just before it, or twice as bad as most."""
    best_after = np.minimum.accumulate(costs[start:end][::-1])[::-1]
    rises = best_after[1:] - costs[start : end - 1]
    for offset in sorted(np.flatnonzero(rises >= bars[start : end - 1]), key=lambda at: -rises[at]):
        first = start + int(offset) + 1
        earlier = costs[max(start, first - LONG) : first]
        before, after = float(median_low(earlier)), float(np.median(costs[first:end]))
        if len(costs) < LONG and rises[offset] >= LARGE:  # no noise makes one result so good
            before = min(before, float(costs[first - 1]))
        is_apart = best_after[offset + 1] >= min(earlier.max() + bars[first - 1], before + LARGE)
        was_a_spike = first + 1 == end < len(costs)
        if is_apart and not was_a_spike and costs[first:].min() - before >= bars[first - 1]:
            yield _step(first, before, after, after)
            return


def _reverted_rises(costs: Floats, bars: Floats, start: int, end: int) -> Iterator[Shift]:
    for at in range(start + 1, end - 1):
        before, after = float(costs[at - 1]), float(costs[at])
        if after - max(before, costs[at + 1]) >= max(LARGE, bars[at - 1]):
            yield _step(at, before, after, before)


def _step(first: int, before: float, after: float, last: float) -> Shift:
    return Shift(
        kind="step", first=first, last=first, before=before, after=after, later=(after, last)
    )
