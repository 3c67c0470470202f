"""One warp group's queries against their keys.

Q·Kᵀ for a block runs together with P·V for the block before. The tensor cores then serve the other
warp groups while this one takes its exponentials.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma_wait

from attnkernels.common.band import column_blocks, visible
from attnkernels.common.scores import score_factor, to_scores
from attnkernels.common.softmax import finish_rows, first_shift
from attnkernels.hopper.fragments import (
    accumulator_layout,
    await_sums,
    new_sums,
    pack,
    per_row,
    scale_rows,
    start_products,
    start_sums,
    unpack,
)
from attnkernels.hopper.lazy_shift import (
    boost,
    carry_over,
    exact_weights,
    guess_weights,
    is_flat,
    settle_weights,
)
from attnkernels.hopper.ring import release, take
from attnkernels.hopper.turns import await_turn, pass_turn


class Rings(NamedTuple):
    q: Any
    k: Any
    v: Any


class Blocks(NamedTuple):
    """A tile's band, and its blocks of keys: at least one, so that blind rows get their zeros."""

    band: Any
    begin: Any
    end: Any
    is_reversed: Any


class Query(NamedTuple):
    """What stays the same while the keys stream past."""

    rows: Any
    blocks: Any
    begin: Any
    clear_begin: Any
    clear_end: Any
    end: Any
    scale: Any
    factor: Any


class Stream(NamedTuple):
    rings: Any
    query: Any
    cap: Any


class State(NamedTuple):
    """Between two blocks. The last one's weights are packed, and not yet in acc."""

    count: Any  # of K's ring
    block: Any  # the next
    packed: Any
    acc: Any
    shift: Any
    l: Any  # of each thread


@gluon.jit
def block_at(blocks: Blocks, turn: gl.tensor, C: gl.constexpr) -> gl.tensor:
    """Requests may share their first pages, which then come from L2, and the rest from DRAM.

    If every other one goes backwards, both are busy all the time, and not one after the other.
    """
    if C.reverses:
        turn = gl.where(blocks.is_reversed, blocks.begin + blocks.end - 1 - turn, turn)
    return turn


@gluon.jit
def new_query(blocks: Blocks, first: gl.tensor, scaling: gl.tuple, C: gl.constexpr) -> Query:
    band = blocks.band
    scale, cap = scaling
    queries: gl.constexpr = C.rows // C.pack
    last = gl.minimum(first + queries, band.rows) - 1
    begin, clear_begin, clear_end, end = column_blocks(band, first, last, C.block_n)
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(C.block_n, 8 if C.fp8 else 16))
    factor = score_factor(scale, cap, C.scale_first)
    if C.fp8 and cap is None:
        factor = gl.where(scale == 0, 1.0, gl.abs(scale))
    rows = first + gl.arange(0, C.rows, by_row) % queries
    return Query(rows, blocks, begin, clear_begin, clear_end, end, scale, factor)


@gluon.jit
def masked_scores(
    products: gl.tensor, query: Query, cap: gl.tensor, turn: gl.tensor, C: gl.constexpr
) -> gl.tensor:
    band, block = query.blocks.band, block_at(query.blocks, turn, C)
    scores = to_scores(products, query.scale, cap, C.scale_first, ROUGH=True)
    if C.fp8 and cap is None:
        if query.scale <= 0:  # known only on the device, and too rare to pay for SCALE_FIRST
            scores *= gl.where(query.scale < 0, -1.0, 0.0)
    if block >= query.clear_end or (C.windowed and block < query.clear_begin):
        offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, scores.type.layout))
        seen = visible(band, query.rows, block * C.block_n, offsets, LOW=C.windowed)
        scores = gl.where(seen, scores, -float("inf"))
    return scores


@gluon.jit
def _start_values(packed: gl.tensor, v: gl.tuple, acc: gl.tuple, C: gl.constexpr) -> gl.tuple:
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
def _keep_order(block: gl.tensor) -> None:
    """A loop that never runs. With no branch here, ptxas waits for P·V before the exponentials."""
    code: gl.constexpr = (
        "{ .reg .pred always; again: setp.ge.s32 always, $1, 0; @always bra.uni done;"
        "nanosleep.u32 1; bra.uni again; done: }"
    )
    gl.inline_asm_elementwise(code, "=r,r", [block], gl.int32, False, 1)


@gluon.jit
def skip(
    count: gl.tensor, rings: Rings, blocks: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Lets blocks pass that only other warp groups see."""
    for _skipped in range(blocks):
        await_turn(MEMBER, C)
        pass_turn(MEMBER, C)
        take(rings.k, count)
        release(rings.k, count)
        take(rings.v, count)
        release(rings.v, count)
        count += 1
    return count


@gluon.jit
def _sweep_exactly(
    state: State, q: gl.tuple, stream: Stream, end: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> State:
    """Three warp groups hide each other's waits. Fewer take their exponentials while P·V runs, and
    rescale acc one block late, while the next Q·Kᵀ does.
    """
    late: gl.constexpr = C.groups < 3
    count, begin, packed, acc, shift, l = state
    rings, query, cap = stream
    dtype: gl.constexpr = q[0].dtype
    carry = gl.zeros_like(shift[0]) + 1
    for block in range(begin, end):
        k = take(rings.k, count + 1)
        await_turn(MEMBER, C)
        products_job = start_products(q, k)
        if late:
            acc = carry_over(acc, carry)
        acc_jobs = _start_values(packed, take(rings.v, count), acc, C)
        pass_turn(MEMBER, C)
        products = warpgroup_mma_wait(len(acc), deps=[products_job])
        release(rings.k, count + 1)
        scores = masked_scores(products, query, cap, block, C)
        p, sums, shift, carry = exact_weights(scores, shift, query.factor, dtype)
        l = l * per_row(carry, l) + sums
        if late:
            _keep_order(block)
        acc = await_sums(acc_jobs)
        release(rings.v, count)
        packed = pack(p, dtype)
        if not late:
            acc = scale_rows(acc, carry)
        count += 1
    return State(count, end, packed, carry_over(acc, carry) if late else acc, shift, l)


@gluon.jit
def _sweep_lazily(
    state: State, q: gl.tuple, stream: Stream, end: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> State:
    count, begin, packed, acc, shift, l = state
    rings, query, cap = stream
    dtype: gl.constexpr = q[0].dtype
    held = packed
    for block in range(begin, end):
        k = take(rings.k, count + 1)
        await_turn(MEMBER, C)
        products_job = start_products(q, k)
        held = _copy_over(held, packed, block) if C.overlaps else packed
        acc_jobs = _start_values(held, take(rings.v, count), acc, C)
        pass_turn(MEMBER, C)
        products = warpgroup_mma_wait(len(acc), deps=[products_job])
        release(rings.k, count + 1)
        scores = masked_scores(products, query, cap, block, C)
        if C.overlaps:
            guess = guess_weights(scores, shift, query.factor, dtype)
            _keep_order(block)
        acc = await_sums(acc_jobs)
        release(rings.v, count)
        if not C.overlaps:
            guess = guess_weights(scores, shift, query.factor, dtype)
        packed, acc, shift, l = settle_weights(guess, scores, query.factor, (acc, shift, l), dtype)
        count += 1
    return State(count, end, packed, acc, shift, l)


@gluon.jit
def attend(
    counts: gl.tuple,
    rings: Rings,
    blocks: Blocks,
    first: gl.tensor,
    scaling: gl.tuple,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """The queries from `first` against the tile's key blocks.

    Gives the count of K's ring, and acc, m and l.
    """
    count, q_count = counts
    begin, end = blocks.begin, blocks.end
    dtype: gl.constexpr = rings.k.slots[0].dtype
    query = new_query(blocks, first, scaling, C)
    own_end = gl.minimum(gl.maximum(query.end, begin + 1), end)
    own_begin = gl.minimum(gl.maximum(query.begin, begin), own_end - 1) if C.windowed else begin
    if C.windowed:
        count = skip(count, rings, own_begin - begin, MEMBER, C)

    # Q stays in shared memory. In registers it is 3% faster, but for some tile shapes
    # ptxas 12.8 overwrites an operand that a later turn of the loop still needs.
    q, k = take(rings.q, q_count), take(rings.k, count)
    await_turn(MEMBER, C)
    products_job = start_products(q, k)
    pass_turn(MEMBER, C)
    products = warpgroup_mma_wait(0, deps=[products_job])
    release(rings.k, count)
    scores = masked_scores(products, query, scaling[1], own_begin, C)
    shift = first_shift(gl.zeros_like(query.rows).to(gl.float32))
    p, l, shift, _ = exact_weights(scores, shift, query.factor, dtype)
    acc = new_sums(C.rows, C.value_dim, C.value_rest, dtype.primitive_bitwidth)

    state = State(count, own_begin + 1, pack(p, dtype), acc, shift, l)
    stream = Stream(rings, query, scaling[1])
    if C.lazy:
        lazy_end = gl.where(is_flat(l, C.block_n, dtype), own_end, state.block)
        state = _sweep_lazily(state, q, stream, lazy_end, MEMBER, C)
    count, _, packed, acc, shift, l = _sweep_exactly(state, q, stream, own_end, MEMBER, C)

    acc_jobs = _start_values(packed, take(rings.v, count), acc, C)
    release(rings.q, q_count)
    row_sums = gl.convert_layout(gl.sum(l, 1), query.rows.type.layout)
    m, row_sums = finish_rows(shift, row_sums, query.factor, dtype, boost(dtype))
    acc = await_sums(acc_jobs)
    release(rings.v, count)
    return skip(count + 1, rings, end - own_end, MEMBER, C), (acc, m, row_sums)
