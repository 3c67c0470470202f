"""The machine's share of a change in a case's time, from what no commit changes.

The witnesses are the peers that ran the same problem. Where there are none, it is the card's
ceiling. A kernel that looks as it did is no witness: in reports/recorded, three cases got 17 to 19%
slower with the same kernels, registers and shared memory.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from attnbench.core.case import Case
from attnbench.core.results import Ceilings
from attnbench.verdict.jumps import Floats


def machine_moves(peers: Sequence[Floats], ceiling: Floats) -> Floats:
    """For each pair of runs, the log of how much slower the machine was in the second.

    The arguments hold such logs too, with NaN where a witness did not run the same way in both.
    A mean, unlike a median, adds up along a history to what its two ends alone would give.
    """
    moves = np.reshape(peers, (len(peers), len(ceiling)))
    witnesses = np.isfinite(moves).sum(axis=0)
    mean = np.nansum(moves, axis=0) / np.maximum(witnesses, 1)
    return np.where(witnesses > 0, mean, np.nan_to_num(ceiling))


def ceiling_move(
    before: Mapping[str, Ceilings], after: Mapping[str, Ceilings], case: Case, flops: int, size: int
) -> float:
    """Of the ceiling that bounds this work. Only a GPU's are steady enough to be asked."""
    old, new = (
        max(flops / peak.flops_per_second[case.dtype], size / peak.bytes_per_second)
        if peak and peak.bytes_per_second and peak.flops_per_second.get(case.dtype)
        else 0
        for peak in (before.get(case.device), after.get(case.device))
    )
    return math.log(new / old) if case.device == "cuda" and old > 0 and new > 0 else math.nan
