"""Masks. Each one is a band around a diagonal, so every kernel skips and masks blocks alike.

A kernel keeps some rows resident and streams columns past them: queries and keys, or, for dK and
dV, keys and queries. Row r sees column c when low <= c - r <= high and c < columns.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from attnkernels.problem import Problem


class Band(NamedTuple):
    rows: int
    columns: int
    low: int
    high: int

    def transposed(self) -> "Band":
        return Band(self.columns, self.rows, -self.high, -self.low)


def band_of(problem: Problem) -> Band:
    """With queries as rows. A causal mask is aligned bottom-right."""
    unbounded = problem.q_len + problem.kv_len + 1024  # rows are padded to a whole block
    high = problem.kv_len - problem.q_len if problem.causal else unbounded
    low = -unbounded if problem.window is None else max(high - problem.window + 1, -unbounded)
    return Band(problem.q_len, problem.kv_len, low, high)


@triton.jit
def column_blocks(
    band: Band, first_row: tl.tensor, last_row: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """Blocks [begin, end) hold all that these rows see; [clear_begin, clear_end) need no mask."""
    end = (_clip(last_row + band.high + 1, band.columns) + BLOCK - 1) // BLOCK
    begin = _clip((first_row + band.low) // BLOCK, end)
    clear_begin = _clip((last_row + band.low + BLOCK - 1) // BLOCK, end)
    clear_end = _clip(first_row + band.high + 1, band.columns) // BLOCK
    return begin, clear_begin, tl.maximum(clear_begin, clear_end), end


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
    # In a product's layout, only bits 1 and 2 of an offset differ between threads. Moved to the
    # other side, they leave one comparison with a constant for each score, and no register.
    constant, own = (offsets & ~6)[None, :], (offsets & 6)[None, :] + first
    seen = True
    if LOW:
        seen = constant >= (rows + band.low)[:, None] - own
    if HIGH:
        seen &= constant <= tl.minimum(rows + band.high, band.columns - 1)[:, None] - own
    return seen


@triton.jit
def _clip(value: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0), limit)
