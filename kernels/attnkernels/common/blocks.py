"""Reading and writing blocks of rows of a tensor, indexed by (batch, head, row, column).

An operand is a pointer followed by its four strides, or for reading a TMA descriptor. Either way,
what lies out of bounds reads as zero and is not written, and offsets have 64 bits.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Matrices: TypeAlias = tl.core.base_value  # an operand of either kind


@triton.jit
def load_block(
    operand: Matrices,
    batch: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tensor:
    if isinstance(operand, tl.tensor_descriptor):
        block = operand.load([batch, head, first, 0]).reshape(ROWS, operand.block_shape[3])
    else:
        rows = first + tl.arange(0, ROWS)
        block = load_rows(operand, batch, head, rows, rows < length, DIM)
    return block


@triton.jit
def store_block(
    operand: Matrices,
    batch: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    length: tl.tensor,
    block: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    rows = first + tl.arange(0, block.shape[0])
    store_rows(operand, batch, head, rows, rows < length, block, DIM)


@triton.jit
def load_rows(
    operand: Matrices,
    batch: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    DIM: tl.constexpr,
    FIRST_COLUMN: tl.constexpr = 0,
) -> tl.tensor:
    pointers, mask = _locate(operand, batch, heads, rows, valid, DIM)
    return tl.load(pointers + FIRST_COLUMN * operand[4], mask, other=0.0)


@triton.jit
def store_rows(
    operand: Matrices,
    batch: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    block: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    pointers, mask = _locate(operand, batch, heads, rows, valid, DIM)
    tl.store(pointers, block, mask)


@triton.jit
def row_offsets(
    operand: Matrices, batch: tl.tensor, heads: tl.tensor, rows: tl.tensor
) -> tl.tensor:
    offsets = tl.cast(batch, tl.int64) * operand[1] + tl.cast(heads, tl.int64) * operand[2]
    return offsets + rows.to(tl.int64) * operand[3]


@triton.jit
def pointers_to(
    operand: Matrices, batch: tl.tensor, heads: tl.tensor, rows: tl.tensor, dims: tl.tensor
) -> tl.tensor:
    starts = operand[0] + row_offsets(operand, batch, heads, rows)
    return starts[:, None] + dims[None, :].to(tl.int64) * operand[4]


@triton.jit
def by_row(operand: tl.tuple, batch: tl.tensor, heads: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """Pointers into a tensor with a number for each row, such as lse."""
    if len(operand) == 3:  # packed, as (heads, tokens)
        pointers = operand[0] + tl.cast(heads, tl.int64) * operand[1] + (batch + rows) * operand[2]
    else:
        pointers = operand[0] + row_offsets(operand, batch, heads, rows)
    return pointers


@triton.constexpr_function
def padded(dim: int) -> int:
    return max(1 << (dim - 1).bit_length(), 16)


@triton.jit
def _locate(
    operand: Matrices,
    batch: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tuple:
    dims = tl.arange(0, padded(DIM))
    return pointers_to(operand, batch, heads, rows, dims), valid[:, None] & (dims < DIM)[None, :]
