"""Reads a block of K or V, be it dense, packed or in pages."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.blocks import Matrices, load_block, load_rows


class Keys(NamedTuple):
    """Where one request's keys lie, for one head."""

    batch: Any
    head: Any
    length: Any
    pages: Any  # how many the cache has


@triton.jit
def load_keys(
    operand: Matrices,
    keys: Keys,
    page_table: tl.tuple,
    first: tl.tensor,
    DIM: tl.constexpr,
    C: tl.constexpr,
    FIRST_COLUMN: tl.constexpr = 0,
) -> tl.tensor:
    if isinstance(operand, tl.tensor_descriptor):
        block = load_block(operand, keys.batch, keys.head, first, keys.length, C.block_n, DIM)
    else:
        batch, rows = keys.batch, first + tl.arange(0, C.block_n)
        valid = rows < keys.length
        if page_table is not None:
            own = page_table[0] + batch.to(tl.int64) * page_table[1]
            batch = tl.load(own + rows // C.page_size * page_table[2], valid, -1)
            rows, valid = rows % C.page_size, (batch >= 0) & (batch < keys.pages)
        block = load_rows(operand, batch, keys.head, rows, valid, DIM, FIRST_COLUMN)
    return block
