"""Which moves between neighbouring results are beyond doubt. Pure functions over arrays.

In general a step takes several results on each side to tell it from noise, and a kernel that is
being tuned never gives them: every commit changes it. But device times and peak memory repeat so
well that two results are enough, and a doubling stands out from nearly any noise.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LONG = 20  # results, from which a series can speak for its own noise
LARGE = math.log(2)
_CERTAINTY, _CERTAINTY_IF_LONG = 4.0, 5.0  # in spreads; a long series has more tries
_ENOUGH_MOVES = 8
_OUTLIER = 5  # times the median move: an upgrade, say


def repeatability(peers: Sequence[Floats], ours: Sequence[Floats], floor: float) -> float | None:
    """The spread between two results of one code, from the moves of series of one kind.

    No commit changes a peer, so all of its moves are noise. Of ours, only the small ones may be.
    """
    unchanged = abs(np.concatenate([[], *peers]))
    if len(unchanged) < _ENOUGH_MOVES:
        moves = abs(np.concatenate([[], *ours]))
        unchanged = np.concatenate([unchanged, moves[moves < floor]])
    if len(unchanged) < _ENOUGH_MOVES:
        return None
    usual = unchanged[unchanged <= _OUTLIER * np.median(unchanged)]
    return float(np.sqrt(np.mean(usual**2)))


def bar_for_jumps(spread: float, is_long: bool) -> float:
    """How far apart two precise results may lie, on a machine that has shown this spread."""
    return spread * (_CERTAINTY_IF_LONG if is_long else _CERTAINTY)


def is_restless(moves: Floats, sure: NDArray[np.bool_], bar: float) -> bool:
    """A few changes are reverted at once. A series that keeps doing so is not precise after all."""
    undone = sure[:-1] & sure[1:] & (abs(moves[:-1] + moves[1:]) < bar)
    results = len(moves) + 1
    return bool(results >= LONG and undone.sum() > 2 + results / 100)


def large_jumps(costs: Floats, bars: Floats) -> set[int]:
    """Doublings and halvings whose worse side has two results, as a busy machine only slows.

    Each is judged by what came before it, so no later result and no other case can undo it.
    It takes two more results for each time that the series has lately swung half as far.
    """
    moves = np.diff(costs)
    found = set()
    for at in np.flatnonzero(abs(moves) >= np.maximum(bars, LARGE)).tolist():
        better, worse = (at, costs[at + 1 :]) if moves[at] > 0 else (at + 1, costs[at::-1])
        swings = reversals(costs[max(0, at - LONG) : at + 1])
        is_wide = 2 * swings > abs(moves[at])
        needed, bar = 2 + 2 * int(is_wide.sum()), max(LARGE, 2 * swings[~is_wide].max(initial=0))
        if len(worse) >= needed and worse[:needed].min() - costs[better] >= bar:
            found.add(at + 1)
    return found


def reversals(series: Floats) -> Floats:
    """How far the series turns back on itself, each time that it does."""
    moves = np.diff(series)
    sizes: Floats = np.minimum(abs(moves[:-1]), abs(moves[1:]))[moves[:-1] * moves[1:] <= 0]
    return sizes
