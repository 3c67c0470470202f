"""Products of rows that are too wide to hold, taken a slice of the head at a time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.blocks import Matrices, row_offsets
from attnkernels.common.products import in_parts, multiply, multiply_rows


class Rows(NamedTuple):
    """Some rows of one head of one request."""

    batch: Any
    head: Any
    indices: Any
    length: Any


@triton.jit
def slice_of(operand: Matrices, rows: Rows, dims: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    """Pointers and their mask."""
    starts = operand[0] + row_offsets(operand, rows.batch, rows.head, rows.indices)
    pointers = starts[:, None] + dims[None, :].to(tl.int64) * operand[4]
    return pointers, (rows.indices < rows.length)[:, None] & (dims < DIM)[None, :]


@triton.jit
def load_slice(operand: Matrices, rows: Rows, dims: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    pointers, mask = slice_of(operand, rows, dims, DIM)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def multiply_slices(
    left: Matrices,
    left_rows: Rows,
    right: Matrices,
    right_rows: Rows,
    DIM: tl.constexpr,
    C: tl.constexpr,
    FINE: tl.constexpr = False,
) -> tl.tuple:
    """As `multiply_rows`."""
    sums = tl.zeros([C.block_m, C.block_n], tl.float32)
    left_out = sums
    for first in range(0, DIM, C.depth):
        dims = first + tl.arange(0, C.depth)
        a = in_parts(load_slice(left, left_rows, dims, DIM), C, FINE)
        b = in_parts(load_slice(right, right_rows, dims, DIM), C, FINE)
        if FINE:
            more, lacking = multiply_rows(a, b, FINE)
            total = sums + more
            added = total - sums
            left_out += lacking + (sums - (total - added) + (more - added))  # Knuth's two-sum
            sums = total
        else:
            sums = multiply(a, [part.T for part in b], sums)
    return sums, left_out
