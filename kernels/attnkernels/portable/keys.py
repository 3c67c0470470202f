"""Reads a block of K or V, be it dense, packed or in pages."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.band import clip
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
    block: tl.tensor,
    DIM: tl.constexpr,
    MAY_END: tl.constexpr,
    C: tl.constexpr,
    FIRST_COLUMN: tl.constexpr = 0,
) -> tl.tensor:
    """Each address is a scalar plus an offset that is the same in every block, to save work."""
    first = block * C.block_n
    if isinstance(operand, tl.tensor_descriptor):
        values = load_block(operand, keys.batch, keys.head, first, keys.length, C.block_n, DIM)
    else:
        batch, rows = keys.batch, tl.arange(0, C.block_n)
        valid = rows < (keys.length - first if MAY_END else C.block_n)
        if page_table is not None:
            entry = page_table[0] + batch.to(tl.int64) * page_table[1]
            if C.page_size >= C.block_n:
                page = tl.load(entry + first // C.page_size * page_table[2])
                first %= C.page_size
            else:
                entry += block * (C.block_n // C.page_size) * page_table[2]
                page = tl.load(entry + rows // C.page_size * page_table[2], valid, 0)
                first, rows = 0, rows % C.page_size
            batch = clip(page, keys.pages - 1)
        start = (operand[0] + tl.cast(first, tl.int64) * operand[3],) + operand[1:]
        values = load_rows(start, batch, keys.head, rows, valid, DIM, FIRST_COLUMN)
    return values
