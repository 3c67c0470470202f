"""One warp group's queries against their keys.

Q·Kᵀ for a block runs together with P·V for the block before. The tensor cores then serve the other
warp groups while this one takes its exponentials.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma_wait

from attnkernels.common.band import Band, column_blocks, visible
from attnkernels.common.mask_lists import block_of
from attnkernels.common.pairs import Pairs, Scoring, add_terms, kept, terms_of
from attnkernels.common.scores import score_factor, to_scores
from attnkernels.common.softmax import finish_rows, first_shift, shift_for
from attnkernels.common.work import Work, tile_rows
from attnkernels.hopper.fragments import (
    accumulator_layout,
    await_all_but_the_last,
    await_sums,
    new_accumulator,
    new_sums,
    opaque,
    pack,
    per_row,
    scale_rows,
    start_products,
    start_sums,
    unpack,
)
from attnkernels.hopper.lazy_shift import (
    boost,
    guess_weights,
    held_shift,
    is_flat,
    level_scores,
    settle_weights,
    weights_and_sums,
)
from attnkernels.hopper.pair_blocks import Block, hide_masked, own_bias, with_bits
from attnkernels.hopper.ring import Ring, place, release, slot_of, take
from attnkernels.hopper.turns import await_turn, pass_turn

NOWHERE = gl.constexpr(2**22)  # a block past any keys, which TMA fills with zeros


class Rings(NamedTuple):
    q: Any
    k: Any
    v: Any


class Blocks(NamedTuple):
    """A tile's band, and its turns: at least one, so that blind rows get their zeros."""

    band: Any
    begin: Any
    end: Any
    is_reversed: Any
    listed: Any


class Query(NamedTuple):
    """What stays the same while the keys stream past."""

    count: Any  # of Q's ring
    rows: Any
    blocks: Any
    begin: Any
    clear_begin: Any
    clear_end: Any
    end: Any
    factor: Any
    terms: Any


class Stream(NamedTuple):
    rings: Any
    query: Any
    scoring: Any


class State(NamedTuple):
    """Between two blocks. The last one's weights are packed, and not yet in acc."""

    count: Any  # of K's ring
    turn: Any  # the next
    listed: Any  # its block and slot, loaded a turn early
    packed: Any
    acc: Any
    shift: Any
    l: Any  # of each thread


@gluon.jit
def block_at(blocks: Blocks, pairs: Pairs, turn: gl.tensor, C: gl.constexpr) -> gl.tuple:
    """Its index, and the slot of its bits.

    Requests may share their first pages, which then come from L2, and the rest from DRAM. If every
    other one goes backwards, both are busy all the time, and not one after the other.

    A lazy shift is judged by the first turn. The edge of a window or a mask hides too much of the
    first block for that, so it comes last.
    """
    if C.reverses:
        turn = gl.where(blocks.is_reversed, blocks.begin + blocks.end - 1 - turn, turn)
    if C.rotates:
        turn = gl.where(turn + 1 < blocks.end, turn + 1, blocks.begin)
    index, slot = block_of(pairs, blocks.listed, turn, C.block_n)
    if C.masked:
        index = gl.where(blocks.band.columns > 0, index, NOWHERE)
    return index, slot


@gluon.jit
def new_query(
    count: gl.tensor,
    work: Work,
    group: gl.tensor,
    blocks: Blocks,
    first: gl.tensor,
    scoring: Scoring,
    C: gl.constexpr,
) -> Query:
    band, scale, cap = blocks.band, scoring.scale, scoring.cap
    queries: gl.constexpr = C.rows // C.pack
    last = gl.minimum(first + queries, band.rows) - 1
    begin, clear_begin, clear_end, end = column_blocks(band, first, last, C.block_n)
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(C.block_n, 8 if C.fp8 else 16))
    factor = score_factor(scale, cap, C.scale_first)
    if C.fp8 and cap is None and not C.scale_first:
        factor = gl.where(scale == 0, 1.0, gl.abs(scale))
    heads, rows, valid = tile_rows(work, group, first, gl.arange(0, C.rows, by_row), C.pack)
    if C.pack > 1:
        heads = gl.where(valid, heads, 0)
    uncut = Band(band.rows, work.columns, band.low, band.high)
    terms = terms_of(scoring.pairs, work.row_batch, heads, rows, uncut, factor)
    return Query(count, rows, blocks, begin, clear_begin, clear_end, end, factor, terms)


@gluon.jit
def look_up(stream: Stream, turn: gl.tensor, C: gl.constexpr) -> gl.tuple:
    """A list has room for one turn after its last."""
    return block_at(stream.query.blocks, stream.scoring.pairs, turn, C)


@gluon.jit
def load_bits(stream: Stream, listed: gl.tuple) -> Block:
    return with_bits(stream.scoring.pairs, listed[0], listed[1], stream.query.rows)


@gluon.jit
def masked_scores(
    products: gl.tensor, stream: Stream, block: Block, C: gl.constexpr, bias: gl.tensor = None
) -> gl.tensor:
    query, scoring = stream.query, stream.scoring
    scale, cap = scoring.scale, scoring.cap
    offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, products.type.layout))
    scores = to_scores(products, scale, cap, C.scale_first, ROUGH=True)
    if C.fp8 and cap is None and not C.scale_first:
        if scale <= 0:  # known only on the device, and too rare to pay for SCALE_FIRST
            scores *= gl.where(scale < 0, -1.0, 0.0)
    first = block.index * C.block_n
    scores = add_terms(scores, scoring.pairs, query.terms, first, offsets, bias)
    is_cut = block.index >= query.clear_end or (C.windowed and block.index < query.clear_begin)
    if is_cut or block.slot >= 0:  # most blocks then take one branch, and not two
        scores = hide_masked(scores, block, C)
        if is_cut:
            if scoring.pairs.alibi is not None:  # or LLVM does away with the branch
                first = opaque(first)
            seen = visible(query.blocks.band, query.rows, first, offsets, LOW=C.windowed)
            scores = gl.where(seen, scores, -float("inf"))
    return scores


@gluon.jit
def dropped(p: gl.tensor, stream: Stream, block: Block, C: gl.constexpr) -> gl.tensor:
    if stream.scoring.pairs.seed is not None:
        offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, p.type.layout))
        p = gl.where(kept(stream.query.terms, block.index * C.block_n, offsets), p, 0.0)
    return p


@gluon.jit
def _take_in_turn(ring: Ring, count: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr) -> gl.tuple:
    """Only the first warp group waits for a slot: it does so before it passes its turn on."""
    return slot_of(ring, count) if C.turns and MEMBER > 0 else take(ring, count)


@gluon.jit
def _start_scores(
    q: gl.tuple, stream: Stream, count: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Takes this warp group's turn. If K is in pieces, all but the last are released when read."""
    rings, first = stream.rings, count * C.pieces
    k = _take_in_turn(rings.k, first, MEMBER, C)
    await_turn(MEMBER, C)
    if C.pieces == 1:
        job = start_products(q, k)
    else:
        # The same slot. It must seem to change, or its 32 addresses are kept in registers.
        whole = slot_of(rings.q, stream.query.count + (first >> 31))[0]
        width: gl.constexpr = C.dim // C.pieces
        job = start_products((whole.slice(0, width, dim=1),), k)
        for piece in gl.static_range(1, C.pieces):
            k = take(rings.k, first + piece)
            job = start_products((whole.slice(piece * width, width, dim=1),), k, job)
            await_all_but_the_last()
            release(rings.k, first + piece - 1)
    return job


@gluon.jit
def _await_scores(
    job: gl.tensor,
    stream: Stream,
    count: gl.tensor,
    block: Block,
    LATER: gl.constexpr,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tensor:
    """Also releases K. LATER jobs were started after Q·Kᵀ."""
    tiles = stream.scoring.bias_tiles
    if tiles.slots is None:
        products = warpgroup_mma_wait(LATER, deps=[job])
        release(stream.rings.k, (count + 1) * C.pieces - 1)
        scores = masked_scores(products, stream, block, C)
    else:
        like = new_accumulator(C.rows, C.block_n, 8 if C.fp8 else 16)
        bias = own_bias(tiles, place(stream.rings.k, count)[0], like, MEMBER)
        products = warpgroup_mma_wait(LATER, deps=[job])
        scores = masked_scores(products, stream, block, C, bias)
        release(stream.rings.k, count)
    return scores


@gluon.jit
def _start_values(packed: gl.tensor, v: gl.tuple, acc: gl.tuple, C: gl.constexpr) -> gl.tuple:
    if C.fp8:
        v = (v[0].permute((1, 0)),)
    return start_sums(unpack(packed, v[0].dtype), v, acc)


@gluon.jit
def _copy_over(old: gl.tensor, new: gl.tensor, turn: gl.tensor) -> gl.tensor:
    """`new`, as no turn is below 0.

    It must seem to need `old`, or ptxas puts the next weights in registers that P·V still reads.
    """
    code: gl.constexpr = (
        "{ .reg .pred never; setp.lt.s32 never, $3, 0; selp.b32 $0, $1, $2, never; }"
    )
    return gl.inline_asm_elementwise(code, "=r,r,r,r", [old, new, turn], gl.int32, False, 1)


@gluon.jit
def _keep_order(turn: gl.tensor) -> None:
    """A loop that never runs. With no branch here, ptxas waits for P·V before the exponentials."""
    code: gl.constexpr = (
        "{ .reg .pred always; again: setp.ge.s32 always, $1, 0; @always bra.uni done;"
        "nanosleep.u32 1; bra.uni again; done: }"
    )
    gl.inline_asm_elementwise(code, "=r,r", [turn], gl.int32, False, 1)


@gluon.jit
def skip(
    count: gl.tensor, rings: Rings, blocks: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Lets blocks pass that only other warp groups see."""
    for _skipped in range(blocks):
        await_turn(MEMBER, C)
        for piece in gl.static_range(C.pieces):
            take(rings.k, count * C.pieces + piece)
            release(rings.k, count * C.pieces + piece)
        pass_turn(MEMBER, C)
        take(rings.v, count)
        release(rings.v, count)
        count += 1
    return count


@gluon.jit
def _sweep_exactly(
    state: State, q: gl.tuple, stream: Stream, end: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> State:
    """The maxima are found while P·V ends."""
    count, begin, listed, packed, acc, shift, l = state
    rings, query, _ = stream
    dtype: gl.constexpr = q[0].dtype
    for turn in range(begin, end):
        products_job = _start_scores(q, stream, count + 1, MEMBER, C)
        acc_jobs = _start_values(packed, _take_in_turn(rings.v, count, MEMBER, C), acc, C)
        pass_turn(MEMBER, C)
        block, listed = load_bits(stream, listed), look_up(stream, turn + 1, C)
        scores = _await_scores(products_job, stream, count + 1, block, len(acc), MEMBER, C)
        level, shift, carry = level_scores(scores, shift, query.factor)
        acc = await_sums(acc_jobs)
        release(rings.v, count)
        p, sums = weights_and_sums(level, query.factor, dtype)
        packed = pack(dropped(p, stream, block, C), dtype)
        acc, l = scale_rows(acc, carry), l * per_row(carry, l) + sums
        count += 1
    return State(count, end, listed, packed, acc, shift, l)


@gluon.jit
def _sweep_lazily(
    state: State, q: gl.tuple, stream: Stream, end: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> State:
    count, begin, listed, packed, acc, shift, l = state
    rings, query, _ = stream
    dtype: gl.constexpr = q[0].dtype
    read, held = packed, held_shift(shift, dtype)
    for turn in range(begin, end):
        products_job = _start_scores(q, stream, count + 1, MEMBER, C)
        read = _copy_over(read, packed, turn) if C.overlaps else packed
        acc_jobs = _start_values(read, _take_in_turn(rings.v, count, MEMBER, C), acc, C)
        pass_turn(MEMBER, C)
        block, listed = load_bits(stream, listed), look_up(stream, turn + 1, C)
        scores = _await_scores(products_job, stream, count + 1, block, len(acc), MEMBER, C)
        if C.overlaps:
            guess = guess_weights(scores, held, query.factor, dtype)
            _keep_order(turn)
        acc = await_sums(acc_jobs)
        release(rings.v, count)
        if not C.overlaps:
            guess = guess_weights(scores, held, query.factor, dtype)
        packed, acc, held, l = settle_weights(guess, scores, query.factor, (acc, held, l), dtype)
        count += 1
    return State(count, end, listed, packed, acc, shift_for(held[1], query.factor), l)


@gluon.jit
def attend(count: gl.tensor, stream: Stream, MEMBER: gl.constexpr, C: gl.constexpr) -> gl.tuple:
    """Gives the count of K's ring, and acc, m and l."""
    rings, query, _ = stream
    begin, end = query.blocks.begin, query.blocks.end
    dtype: gl.constexpr = rings.k.slots[0].dtype
    own_begin = begin
    skips: gl.constexpr = not (C.masked or C.rotates)
    own_end = gl.minimum(gl.maximum(query.end, begin + 1), end) if skips else end
    if C.windowed and skips:
        own_begin = gl.minimum(gl.maximum(query.begin, begin), own_end - 1)
        count = skip(count, rings, own_begin - begin, MEMBER, C)

    block = load_bits(stream, look_up(stream, own_begin, C))
    listed = look_up(stream, own_begin + 1, C)
    # Q stays in shared memory. In registers it is 3% faster, but for some tile shapes
    # ptxas 12.8 overwrites an operand that a later turn of the loop still needs.
    q = take(rings.q, query.count)
    products_job = _start_scores(q, stream, count, MEMBER, C)
    pass_turn(MEMBER, C)
    scores = _await_scores(products_job, stream, count, block, 0, MEMBER, C)
    shift = first_shift(gl.zeros_like(query.rows).to(gl.float32))
    level, shift, _ = level_scores(scores, shift, query.factor)
    p, l = weights_and_sums(level, query.factor, dtype)
    acc = new_sums(C.rows, C.value_dim, C.value_rest, dtype.primitive_bitwidth)

    state = State(
        count, own_begin + 1, listed, pack(dropped(p, stream, block, C), dtype), acc, shift, l
    )
    if C.lazy:
        lazy_end = gl.where(is_flat(l, C.block_n, dtype), own_end, state.turn)
        state = _sweep_lazily(state, q, stream, lazy_end, MEMBER, C)
    state = _sweep_exactly(state, q, stream, own_end, MEMBER, C)
    count, packed, acc, shift, l = state[:1] + state[3:]

    acc_jobs = _start_values(packed, take(rings.v, count), acc, C)
    release(rings.q, query.count)
    row_sums = gl.convert_layout(gl.sum(l, 1), query.rows.type.layout)
    m, row_sums = finish_rows(shift, row_sums, query.factor, dtype, boost(dtype))
    acc = await_sums(acc_jobs)
    release(rings.v, count)
    return skip(count + 1, rings, end - own_end, MEMBER, C), (acc, m, row_sums)
