"""The forward pass's inner loop, over a run of key blocks.

Q·Kᵀ for a block runs together with P·V for the block before. The tensor cores then serve the other
warp groups while this one takes its exponentials.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma_wait

from attnkernels.common.band import Band, column_blocks, visible
from attnkernels.common.scores import score_factor, to_scores
from attnkernels.hopper.fragments import (
    accumulator_layout,
    await_sums,
    per_row,
    start_products,
    start_sums,
    unpack,
)
from attnkernels.hopper.lazy_shift import has_overflowed, new_shift, weigh_as_before, would_overflow
from attnkernels.hopper.misses import count_misses
from attnkernels.hopper.ring import release, take
from attnkernels.hopper.turns import await_turn, pass_turn


class Rings(NamedTuple):
    q: Any
    k: Any
    v: Any


class Query(NamedTuple):
    """What stays the same while the keys stream past."""

    rows: Any
    band: Any
    clear_begin: Any
    clear_end: Any
    end: Any
    scale: Any
    factor: Any


class State(NamedTuple):
    count: Any  # of K's ring
    packed: Any  # the last block's weights, which V has yet to meet
    acc: Any
    m: Any
    l: Any
    misses: Any


@gluon.jit
def new_query(band: Band, first: gl.tensor, scaling: gl.tuple, C: gl.constexpr) -> Query:
    scale, cap = scaling
    queries: gl.constexpr = C.rows // C.pack
    last = gl.minimum(first + queries, band.rows) - 1
    _, clear_begin, clear_end, end = column_blocks(band, first, last, C.block_n)
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(C.block_n, 8 if C.fp8 else 16))
    factor = score_factor(scale, cap, C.scale_first)
    if C.fp8 and cap is None:
        factor = gl.where(scale == 0, 1.0, gl.abs(scale))
    rows = first + gl.arange(0, C.rows, by_row) % queries
    return Query(rows, band, clear_begin, clear_end, end, scale, factor)


@gluon.jit
def masked_scores(
    products: gl.tensor, query: Query, cap: gl.tensor, block: gl.tensor, C: gl.constexpr
) -> gl.tensor:
    scores = to_scores(products, query.scale, cap, C.scale_first, ROUGH=True)
    if C.fp8 and cap is None:
        if query.scale <= 0:  # known only on the device, and too rare to pay for SCALE_FIRST
            scores *= gl.where(query.scale < 0, -1.0, 0.0)
    if block >= query.clear_end or (C.windowed and block < query.clear_begin):
        offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, scores.type.layout))
        seen = visible(query.band, query.rows, block * C.block_n, offsets, LOW=C.windowed)
        scores = gl.where(seen, scores, -float("inf"))
    return scores


@gluon.jit
def start_values(packed: gl.tensor, v: gl.tuple, acc: gl.tuple, C: gl.constexpr) -> gl.tuple:
    if C.fp8:
        v = (v[0].permute((1, 0)),)
    return start_sums(unpack(packed, v[0].dtype), v, acc)


@gluon.jit
def _copy_over(old: gl.tensor, new: gl.tensor, block: gl.tensor) -> gl.tensor:
    """`new`, as no block is below 0.

    It must seem to need `old`, or ptxas puts the next weights in registers that P·V still reads.
    """
    code: gl.constexpr = (
        "{ .reg .pred never; setp.lt.s32 never, $3, 0; selp.b32 $0, $1, $2, never; }"
    )
    return gl.inline_asm_elementwise(code, "=r,r,r,r", [old, new, block], gl.int32, False, 1)


@gluon.jit
def _carried(acc: gl.tuple, l: gl.tensor, carry: gl.tensor) -> gl.tuple:
    return [part * per_row(carry, part) for part in acc], l * per_row(carry, l)


@gluon.jit
def sweep(
    state: State,
    tile: gl.tuple,
    first: gl.tensor,
    blocks: gl.tensor,
    WAY: gl.constexpr,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> State:
    """This many blocks, down from `first`.

    WAY is when the shift is renewed: "exact" in every block, "guess" after an overflow, "look"
    before one, and "none" never.
    """
    count, packed, acc, m, l, misses = state
    rings, q, query, cap, last = tile
    dtype: gl.constexpr = rings.k.slots[0].dtype
    overlaps: gl.constexpr = C.overlaps and WAY == "guess"
    held, old, factor = packed, m, query.factor
    for index in range(blocks):
        block = first - index
        k = take(rings.k, count + 1)
        await_turn(MEMBER, C)
        products_job = start_products(q, k)
        held = _copy_over(held, packed, block) if overlaps else packed
        jobs = start_values(held, take(rings.v, count), acc, C)
        pass_turn(MEMBER, C)
        products = warpgroup_mma_wait(len(acc), deps=[products_job])
        release(rings.k, count + 1)
        scores = masked_scores(products, query, cap, block, C)
        if not overlaps:
            acc = await_sums(jobs)
            release(rings.v, count)
        if WAY == "exact" or (WAY == "look" and would_overflow(scores, m, factor, dtype)):
            m, carry = new_shift(scores, m, factor, dtype)
            acc, l = _carried(acc, l, carry)
        if WAY == "exact":
            misses, old = count_misses(misses, old, m, block == last, dtype)
        packed, sums = weigh_as_before(scores, m, factor, dtype)
        if WAY == "guess":
            if has_overflowed(sums, dtype):
                m_new, carry = new_shift(scores, m, factor, dtype)
                misses, m = count_misses(misses, m, m_new, block == last, dtype)[0], m_new
                packed, sums = weigh_as_before(scores, m, factor, dtype)
                acc, l = _carried(await_sums(jobs) if overlaps else acc, l, carry)
            elif overlaps:  # a wait after the branch would need a second branch, to rescale
                acc = await_sums(jobs)
        if overlaps:
            release(rings.v, count)
        l += sums
        count += 1
    return State(count, packed, acc, m, l, misses)
