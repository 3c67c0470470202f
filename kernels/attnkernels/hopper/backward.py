"""The backward pass: one kernel, which keeps a tile of two tensors and streams two others past it.

To sum dK and dV it keeps K and V and streams Q and dO; to sum dQ it does the reverse. Each side has
a "qk" (Q or K) and a "vo" (dO or V). With S, P and dS transposed when the rows are keys:

    S = resident qk · streamed qkᵀ      dP = resident vo · streamed voᵀ      dS = P ∘ (dP - delta)
    dQ or dK += dS · streamed qk        dV += P · streamed vo
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, warpgroup_mma_wait

from attnkernels.common.band import Band, band_of, column_blocks
from attnkernels.common.mask_lists import block_of, in_causal_order, list_of, turn_of
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.pairs import Pairs, Scoring, keep_scale, terms_of
from attnkernels.common.rough_rows import EVERY_BLOCK, SEARCHES, has_rough_rows
from attnkernels.common.row_statistics import DELTA, SHIFT, count_chunks, plane
from attnkernels.common.scores import score_factor
from attnkernels.common.softmax import LN_2
from attnkernels.common.work import BACKWARD_ROWS, Work, backward_work, scratch_row, spread_scratch
from attnkernels.compat import barrier, tma_load
from attnkernels.hopper.backward_block import Operands, Tile, add_block
from attnkernels.hopper.bulk_add import await_stage, stage
from attnkernels.hopper.clearing import await_cleared, clear_sums
from attnkernels.hopper.fragments import Descriptor, accumulator_layout, agreed, new_sums, present
from attnkernels.hopper.fused_dq import (
    GROUPS,
    ROWS,
    Exchange,
    add_dq,
    hand_over,
    new_exchange,
    start_dq,
)
from attnkernels.hopper.pair_blocks import BiasTiles, fill_bias
from attnkernels.hopper.queue import new_queue, pass_on, pass_work
from attnkernels.hopper.ring import Sequence, fill, new_ring, new_slots, release, take
from attnkernels.hopper.schedule import Grid, draw_place, tile_at
from attnkernels.hopper.stores import row_starts, store_sums
from attnkernels.hopper.turns import FIRST_RING, SECOND_RING, open_turns
from attnkernels.launch import SIZES


class Source(NamedTuple):
    """Of work: a packed batch's list, or a dense one's grid."""

    queue: Any
    taken: Any
    tiles: Any
    heads: Any  # that are resident
    sizes: Any


class Shape(NamedTuple):
    group: Any  # the streamed heads of each resident one, or the reverse
    behind: Any
    ahead: Any
    shares: Any


class Context(NamedTuple):
    """What all the warps of a block need."""

    rings: Any
    source: Any
    shape: Any
    scoring: Any


@gluon.jit
def _locate(context: Context, place: gl.tensor, C: gl.constexpr) -> gl.tuple:
    """A tile of a dense batch: its place, request, head and index."""
    _, _, grid, heads, _ = context.source
    is_left = place < grid.heads * grid.tiles
    head, tile = tile_at(place, grid, C.paired, C.keys_resident)
    if not C.paired and not C.adds_dq:
        # Blocks start one by one, as the launch before ends. So the longest tiles go first.
        if grid.heads * grid.tiles == grid.programs:
            rank, head = place // grid.heads, place % grid.heads
            tile = rank if C.keys_resident else grid.tiles - 1 - rank
    if C.masked:
        if is_left:
            tile = in_causal_order(context.scoring.pairs, head // heads, head % heads, tile)
    return gl.where(is_left, place, -1), head // heads, head % heads, tile


@gluon.jit
def _next_work(context: Context, step: gl.tensor, last: gl.tensor, C: gl.constexpr) -> gl.tuple:
    """Also its place in the order of a dense batch's tiles. That is -1 if no work is left."""
    queue, taken, tiles, _, sizes = context.source
    if C.packed:
        work = spread_scratch(pass_work(queue, taken, step, tiles), sizes[0])
        place = gl.where(work.rows > 0, 0, -1)
    else:
        place, batch, head, tile = 0, 0, 0, 0
        if gl.num_warps() == 1:
            place = draw_place(last, taken, step, tiles, C.paired)
        if C.masked:
            if gl.num_warps() == 1:  # the warp groups have no registers to spare for this
                place, batch, head, tile = _locate(context, place, C)
            place, batch, head, tile = pass_on(queue, step, (place, batch, head, tile))
        else:  # it is faster if each finds the tile itself
            place, batch, head, tile = _locate(context, pass_on(queue, step, (place,))[0], C)
        work = backward_work(batch, head, tile * BACKWARD_ROWS, sizes)
    return work, place


@gluon.jit
def _loops(work: Work, band: Band, context: Context, C: gl.constexpr) -> gl.tuple:
    """The ranges of a tile's outer and inner loops, of heads and of turns; and its mask's list.

    If query heads differ in their masks or terms, each is a share of its own: that is `work.head`.
    """
    begin, _, _, end = column_blocks(band, work.first, work.first + BACKWARD_ROWS - 1, C.block_n)
    pairs, group = context.scoring.pairs, context.shape.group
    listed = list_of(pairs, work.row_batch, work.head, work.first)
    begin, end = turn_of(pairs, listed, begin, C.block_n), turn_of(pairs, listed, end, C.block_n)
    if C.keys_resident:
        streamed = (work.head * group, work.head * group + group)
    else:
        streamed = (work.head // group, work.head // group + 1)
    if C.in_step:
        outer, inner = (begin, end), streamed
    else:
        outer, inner = streamed, (begin, end)
    return outer, inner, listed


@gluon.jit
def _head_and_turn(
    i: gl.tensor, j: gl.tensor, outer: gl.tuple, place: gl.tensor, C: gl.constexpr
) -> gl.tuple:
    """`in_step` keeps the card on the same queries at the same time, or a group would overflow L2.

    Causal key tiles have their last queries in common, and pairs of them take equally long. So the
    first tile of a pair starts from the last queries, and the second ends there.
    """
    if C.in_step:
        head, turn = j, i if C.paired and place % 2 == 1 else outer[0] + outer[1] - 1 - i
    else:
        head, turn = i, j
    return head, turn


@gluon.jit
def _fill_residents(
    step: gl.tensor,
    inputs: Operands,
    rings: Operands,
    work: Work,
    shares: gl.tensor,
    C: gl.constexpr,
) -> None:
    own = Sequence(work.row_batch, work.head // shares, work.rows)
    for member in gl.static_range(GROUPS):
        count, first = step * GROUPS + member, work.first + member * ROWS
        fill(rings.resident_qk, count, inputs.resident_qk, own, first, C.packed)
        if C.sums_dqk:
            fill(rings.resident_vo, count, inputs.resident_vo, own, first, C.packed)


@gluon.jit
def _produce(
    context: Context,
    inputs: Operands,
    statistics: Descriptor,
    statistic_slots: gl.tuple,
    clearing: gl.tuple,
    C: gl.constexpr,
) -> None:
    rings, source, shape, scoring = context
    behind, ahead, shares = shape[1:]
    pairs, bias_tiles = scoring.pairs, scoring.bias_tiles
    bias_bytes: gl.constexpr = C.tiles_bias * BACKWARD_ROWS * C.block_n
    count = 0
    step = 0
    work, place = _next_work(context, step, gl.to_tensor(-1), C)
    while place >= 0:
        band = band_of(work.rows, work.columns, behind, ahead)
        outer, inner, listed = _loops(work, band, context, C)
        start = count
        if len(clearing) > 0:
            await_cleared(clearing[0], work.row_batch * source.heads + work.head, clearing[1])
        if outer[0] == outer[1] or inner[0] == inner[1]:
            _fill_residents(step, inputs, rings, work, shares, C)
        for i in range(outer[0], outer[1]):
            for j in range(inner[0], inner[1]):
                head, turn = _head_and_turn(i, j, outer, place, C)
                column = block_of(pairs, listed, turn, C.block_n)[0] * C.block_n
                ring, other = rings.streamed_qk, Sequence(work.column_batch, head, work.columns)
                more: gl.constexpr = bias_bytes + (8 * C.block_n if C.keys_resident else 0)
                index = fill(ring, count, inputs.streamed_qk, other, column, C.packed, more)
                if C.keys_resident:  # the queries' statistics travel with them
                    for which in gl.static_range(2):
                        offset = plane(work, head, work.columns, which).to(gl.int32) + column
                        slot = statistic_slots[which].index(index)
                        tma_load(statistics, [offset], ring.full.index(index), slot)
                if bias_bytes:
                    corner = (column, work.first) if C.keys_resident else (work.first, column)
                    where = (work.row_batch, work.head) + corner
                    fill_bias(bias_tiles, pairs.bias, where, index, ring.full)
                fill(rings.streamed_vo, count, inputs.streamed_vo, other, column, C.packed)
                if count == start:  # after the first block, whose slots free sooner
                    _fill_residents(step, inputs, rings, work, shares, C)
                count += 1
        step += 1
        work, place = _next_work(context, step, place, C)
    if gl.program_id(0) == 0:  # so that the pass has ended when its last launch has
        wait_for_the_last(C.sweep > 0)


@gluon.jit
def _consume(
    context: Context,
    outputs: gl.tuple,
    statistics: gl.tensor,
    statistic_slots: gl.tuple,
    exchange: Exchange,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> None:
    rings, shape, scoring = context.rings, context.shape, context.scoring
    pairs, factor = scoring.pairs, score_factor(scoring.scale, scoring.cap, C.scale_first)
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(C.block_n))
    searches = gl.arange(0, SEARCHES, gl.BlockedLayout([1], [32], [4], [0]))
    is_rough = agreed(has_rough_rows(statistics, searches).to(gl.int32)) != 0
    open_turns(MEMBER, C)
    count = 0
    step = 0
    work, place = _next_work(context, step, gl.to_tensor(-1), C)
    while place >= 0:
        band = band_of(work.rows, work.columns, shape.behind, shape.ahead)
        outer, inner, listed = _loops(work, band, context, C)
        first = work.first + MEMBER * ROWS
        rows = first + gl.arange(0, ROWS, by_row)
        _, clear_begin, clear_end, _ = column_blocks(band, first, first + ROWS - 1, C.block_n)
        if C.keys_resident:
            own_statistics = statistic_slots
        else:
            own_statistics = (
                gl.load(statistics + plane(work, work.head, work.rows, SHIFT) + rows),
                gl.load(statistics + plane(work, work.head, work.rows, DELTA) + rows),
            )
        q_batch = work.column_batch if C.keys_resident else work.row_batch
        terms = terms_of(pairs, q_batch, work.head, rows, band, factor, C.keys_resident)
        if C.adds_dq:
            # Rows past the last key must not reach dQ: move them where they see nothing.
            rows = gl.where(rows < band.rows, rows, band.columns + C.block_n - band.low)
            clear_end = gl.where(first + ROWS <= band.rows, clear_end, 0)
            take(rings.resident_qk, step * GROUPS + 1 - MEMBER)
        clear_end = gl.where(is_rough, EVERY_BLOCK, clear_end)
        tile = Tile(step, band, rows, clear_begin, clear_end, own_statistics, terms)

        resident = step * GROUPS + MEMBER
        take(rings.resident_qk, resident)
        if C.sums_dqk:
            take(rings.resident_vo, resident)
        sums = (new_sums(ROWS, C.dim, C.rest), new_sums(ROWS, C.value_dim, C.value_rest))
        d_q_rows = (gl.to_tensor(-1), gl.to_tensor(-1))
        for i in range(outer[0], outer[1]):
            for j in range(inner[0], inner[1]):
                head, turn = _head_and_turn(i, j, outer, place, C)
                block = block_of(pairs, listed, turn, C.block_n)
                own_row = scratch_row(work, head, work.columns).to(gl.int32) + block[0] * C.block_n
                sums = add_block(
                    sums, tile, scoring, rings, exchange, count, block, d_q_rows, MEMBER, C
                )
                d_q_rows = (own_row, d_q_rows[0])
                count += 1
        if C.sums_dqk:
            release(rings.resident_vo, resident)
        if C.adds_dq:
            if d_q_rows[0] >= 0:
                if C.turns:
                    hand_over(exchange, count - 1, d_q_rows[1], MEMBER, C)
                job = start_dq(exchange, rings.resident_qk, step, count - 1, MEMBER, C)
                d_q = warpgroup_mma_wait(0, deps=[job])
                stage(d_q, MEMBER)
                fence_async_shared()
                barrier()
                add_dq(exchange, d_q_rows[0], MEMBER, C)
            release(rings.resident_qk, step * GROUPS + 1 - MEMBER)
        release(rings.resident_qk, resident)
        _store(outputs, sums, work, first + gl.arange(0, ROWS, by_row), scoring, C)
        step += 1
        work, place = _next_work(context, step, place, C)
    if C.adds_dq:
        await_stage()


@gluon.jit
def _store(
    outputs: gl.tuple,
    sums: gl.tuple,
    work: Work,
    rows: gl.tensor,
    scoring: Scoring,
    C: gl.constexpr,
) -> None:
    ones = gl.full(rows.shape, 1.0, gl.float32, rows.type.layout)
    if C.sums_dqk:
        starts = row_starts(outputs[0], work.row_batch, work.head, rows)
        store_sums(starts, rows < work.rows, sums[0], ones * (scoring.scale * LN_2), C.head_dim)
    if C.sums_dv:
        starts = row_starts(outputs[1], work.row_batch, work.head, rows)
        store_sums(starts, rows < work.rows, sums[1], ones * keep_scale(scoring.pairs), C.out_dim)


@gluon.jit(do_not_specialize=SIZES)
def hopper_backward(
    resident_qk: Descriptor,
    resident_qk_rest: Descriptor,
    resident_vo: Descriptor,
    resident_vo_rest: Descriptor,
    streamed_qk: Descriptor,
    streamed_qk_rest: Descriptor,
    streamed_vo: Descriptor,
    streamed_vo_rest: Descriptor,
    streamed_statistics: Descriptor,  # if keys are resident
    statistics: gl.tensor,
    d_q_sums: gl.tensor,
    cleared: gl.tensor,
    tickets: gl.tensor,
    d_qk: gl.tuple,
    d_v: gl.tuple,
    work_list: gl.tensor,
    bias_descriptor: Descriptor,
    d_bias: gl.tuple,
    bias: gl.tuple,
    alibi: gl.tuple,
    seed: gl.tensor,
    mask_bits: gl.tensor,
    mask_lists: gl.tuple,
    rows: gl.tensor,
    columns: gl.tensor,
    batch: gl.tensor,
    heads: gl.tensor,
    group: gl.tensor,
    shares: gl.tensor,  # into which each resident head's group is cut
    tail: gl.tensor,
    behind: gl.tensor,
    ahead: gl.tensor,
    scale: gl.tensor,
    cap: gl.tensor,
    dropout: gl.tensor,
    C: gl.constexpr,
) -> None:
    """`heads` counts the resident heads, or their shares."""
    dtype: gl.constexpr = resident_qk.dtype
    residents: gl.constexpr = GROUPS * C.resident_stages
    qk_ring = new_ring(dtype, residents, GROUPS if C.adds_dq else 1, ROWS, C.dim, C.rest)
    rings = Operands(
        qk_ring,
        new_ring(dtype, residents, 1, ROWS, C.value_dim, C.value_rest) if C.sums_dqk else qk_ring,
        new_ring(dtype, C.qk_stages, GROUPS, C.block_n, C.dim, C.rest, FIRST_RING),
        new_ring(dtype, C.vo_stages, GROUPS, C.block_n, C.value_dim, C.value_rest, SECOND_RING),
    )
    inputs = Operands(
        present(resident_qk, resident_qk_rest),
        present(resident_vo, resident_vo_rest),
        present(streamed_qk, streamed_qk_rest),
        present(streamed_vo, streamed_vo_rest),
    )
    if C.keys_resident:
        flat: gl.constexpr = streamed_statistics.layout
        by_query = (
            gl.allocate_shared_memory(gl.float32, [C.qk_stages, C.block_n], flat),
            gl.allocate_shared_memory(gl.float32, [C.qk_stages, C.block_n], flat),
        )
        query_heads, queries = heads * group, columns
    else:
        by_query, query_heads, queries = (), heads, rows
    exchange = new_exchange(d_q_sums, dtype, C) if C.adds_dq else ()
    if C.packed:
        tiles = work_list
    else:
        tiles = Grid(batch * heads, gl.cdiv(rows, BACKWARD_ROWS), tail, gl.num_programs(0))
    sizes = (query_heads, queries, rows, columns)
    source = Source(new_queue(GROUPS), tickets + C.sweep, tiles, heads, sizes)
    outputs = (d_qk, d_v) if C.sums_dv else (d_qk,)
    if bias_descriptor is None:
        bias_tiles = BiasTiles(None, None)
    else:
        tile: gl.constexpr = bias_descriptor.block_shape
        slots = new_slots(bias_descriptor.dtype, C.qk_stages, tile[2], tile[3])
        bias_tiles = BiasTiles(bias_descriptor, slots)
    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    scoring = Scoring(scale, cap, pairs, bias_tiles, d_bias)
    context = Context(rings, source, Shape(group, behind, ahead, shares), scoring)
    # Later launches need only the statistics too, so they take each multiprocessor that comes free.
    wait_for_the_last(C.sweep == 0)
    let_the_next_start(True)
    chunks = count_chunks(group, queries)
    clearing = () if cleared is None else (cleared, chunks)
    if cleared is None:
        gl.warp_specialize(
            [
                (_consume, (context, outputs, statistics, by_query, exchange, 0, C)),
                (_consume, (context, outputs, statistics, by_query, exchange, 1, C)),
                (_produce, (context, inputs, streamed_statistics, by_query, clearing, C)),
            ],
            [4, 1],
            [240, 24],  # registers a thread
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (context, outputs, statistics, by_query, exchange, 0, C)),
                (_consume, (context, outputs, statistics, by_query, exchange, 1, C)),
                (_produce, (context, inputs, streamed_statistics, by_query, clearing, C)),
                (clear_sums, (d_q_sums, cleared, batch * heads, chunks, C)),
            ],
            [4, 1, 1],
            [240, 24, 24],
        )
