"""Rows whose scores are so large that the rounding of their lse would spoil the backward pass.

They are rare, and a test in each block would slow every call. So the call's lse is searched once.
If it has such a row, every block is mended: on Hopper, in the branch of those that the band cuts.
"""

import triton
import triton.language as tl

ROUGH = tl.constexpr(2.0**14)  # a shift whose rounding moves a weight as much as bf16's does
SLACK = tl.constexpr(2.0**-22)  # of a shift: the most that its roundings add up to
SEARCHES = tl.constexpr(32)  # each leaves its largest lse at the start of the statistics
AT_ONCE = tl.constexpr(1024)
EVERY_BLOCK = tl.constexpr(-1)  # as the end of the blocks that are not cut


@triton.jit
def search_rows(lse: tl.tensor, rows: tl.tensor, statistics: tl.tensor) -> None:
    """By the first programs of a launch. `lse` is contiguous."""
    for search in range(tl.program_id(0), SEARCHES, tl.num_programs(0)):
        largest = tl.zeros([AT_ONCE], tl.float32)
        for first in range(search * AT_ONCE, rows, SEARCHES * AT_ONCE):
            own = first + tl.arange(0, AT_ONCE)
            size = tl.abs(tl.load(lse + own, own < rows, 0.0))
            largest = tl.maximum(largest, tl.where(size < float("inf"), size, 0.0))
        tl.store(statistics + search, tl.max(largest))


@triton.jit
def has_rough_rows(statistics: tl.tensor, searches: tl.tensor) -> tl.tensor:
    """`searches` counts to SEARCHES. Any row that `snapped` could change makes this true.

    So a request's bits do not depend on the rest of its batch.
    """
    return tl.max(tl.load(statistics + searches)) > ROUGH / 4


@triton.jit
def snapped(exponents: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """An exponent is 0 if only the shift's roundings part it from 0.

    If a rough row has all its weight on one key, that key so gets exactly 1.
    """
    lowest = tl.fma(tl.abs(shift), -SLACK, ROUGH * SLACK)
    return tl.where(exponents > lowest, 0.0, exponents)
