"""Masks. Each one is a band around a diagonal, so every kernel skips and masks blocks alike.

A kernel keeps some rows resident and streams columns past them: queries and keys, or, for dK and
dV, keys and queries. Row r sees column c when low <= c - r <= high and c < columns.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.problem import Problem

UNBOUNDED = 2**30


class Band(NamedTuple):
    rows: Any
    columns: Any
    low: Any
    high: Any


class Reach(NamedTuple):
    """How far a row sees from the diagonal, which joins the last row and the last column."""

    behind: int
    ahead: int

    def transposed(self) -> "Reach":
        return Reach(self.ahead, self.behind)


def reach_of(problem: Problem) -> Reach:
    """With queries as rows."""
    sides = problem.window and problem.window - 1, 0 if problem.causal else problem.ahead
    return Reach(*(UNBOUNDED if side is None else min(side, UNBOUNDED) for side in sides))


@triton.jit
def band_of(rows: tl.tensor, columns: tl.tensor, behind: tl.tensor, ahead: tl.tensor) -> Band:
    return Band(rows, columns, columns - rows - behind, columns - rows + ahead)


@triton.jit
def column_blocks(
    band: Band, first_row: tl.tensor, last_row: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """Blocks [begin, end) hold all that these rows see; [clear_begin, clear_end) need no mask."""
    end = (clip(last_row + band.high + 1, band.columns) + BLOCK - 1) // BLOCK
    begin = clip((first_row + band.low) // BLOCK, end)
    clear_begin = clip((last_row + band.low + BLOCK - 1) // BLOCK, end)
    clear_end = clip(first_row + band.high + 1, band.columns) // BLOCK
    return begin, clear_begin, tl.maximum(clear_begin, clear_end), end


@triton.jit
def split_columns(first: tl.tensor, offsets: tl.tensor) -> tl.tuple:
    """As a sum of two. In a product's layout, threads differ only in bits 1 and 2 of an offset.

    With those apart, each score needs one operation with a constant, and no register.
    """
    return (offsets & ~6)[None, :], (offsets & 6)[None, :] + first


@triton.jit
def visible(
    band: Band,
    rows: tl.tensor,
    first: tl.tensor,
    offsets: tl.tensor,
    LOW: tl.constexpr = True,
    HIGH: tl.constexpr = True,
) -> tl.tensor:
    """The mask for columns `first + offsets`. A caller may leave out a bound that cannot bind."""
    constant, own = split_columns(first, offsets)
    seen = True
    if LOW:
        seen = constant >= (rows + band.low)[:, None] - own
    if HIGH:
        seen &= constant <= tl.minimum(rows + band.high, band.columns - 1)[:, None] - own
    return seen


@triton.jit
def clip(value: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0), limit)
