"""Reads a block of K or V, be it dense, packed or in pages."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.band import clip
from attnkernels.common.blocks import Matrices, load_block, load_rows, padded, row_offsets


class Keys(NamedTuple):
    """Where one request's keys lie, for one head."""

    batch: Any
    head: Any
    earliest: Any  # that the request sees. Those before it may have been freed
    length: Any
    pages: Any  # how many the cache has


@triton.jit
def load_keys(
    operand: Matrices,
    keys: Keys,
    page_table: tl.tuple,
    block: tl.tensor,
    DIM: tl.constexpr,
    AT_AN_EDGE: tl.constexpr,
    C: tl.constexpr,
    FIRST_COLUMN: tl.constexpr = 0,
    PAIRS: tl.constexpr = False,
) -> tl.tensor:
    """Each address is a scalar plus an offset that is the same in every block, to save work."""
    first = block * C.block_n
    if isinstance(operand, tl.tensor_descriptor):
        values = load_block(operand, keys.batch, keys.head, first, keys.length, C.block_n, DIM)
    else:
        batch, rows = keys.batch, tl.arange(0, C.block_n)
        valid = rows < (keys.length - first if AT_AN_EDGE else C.block_n)
        if AT_AN_EDGE and C.windowed:
            valid &= rows >= keys.earliest - first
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
        if PAIRS:
            starts = start[0] + row_offsets(start, batch, keys.head, rows)
            pairs = tl.arange(0, padded(DIM) // 2)[None, :]
            pointers = starts.to(tl.pointer_type(tl.int16))[:, None] + pairs
            values = tl.load(pointers, valid[:, None] & (pairs < DIM // 2), 0)
        else:
            values = load_rows(start, batch, keys.head, rows, valid, DIM, FIRST_COLUMN)
    return values


@triton.jit
def widen_pairs(pairs: tl.tensor) -> tl.tuple:
    """The even and the odd columns in fp16, from FP8 that was loaded two columns at a time."""
    code: tl.constexpr = (
        "{ .reg .b32 sorted; .reg .b16 even, odd; prmt.b32 sorted, $2, 0, 0x3120;"
        "mov.b32 {even, odd}, sorted;"
        "cvt.rn.f16x2.e4m3x2 $0, even; cvt.rn.f16x2.e4m3x2 $1, odd; }"
    )
    return tl.inline_asm_elementwise(code, "=r,=r,r", [pairs], (tl.float16, tl.float16), True, 2)
