"""The forward pass. One warp streams K and V through TMA; warp groups each own some query rows."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from attnkernels.common.band import Band, band_of
from attnkernels.common.mask_lists import MASK_BLOCK, in_causal_order, list_of, turn_of
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.pairs import Pairs, Scoring, keep_scale
from attnkernels.common.scores import load_scale
from attnkernels.common.work import TAKEN, Work, forward_work, split_blocks, tile_heads
from attnkernels.hopper.division import divide, plain
from attnkernels.hopper.forward_store import Outputs, store_tile
from attnkernels.hopper.forward_tile import (
    Blocks,
    Rings,
    Stream,
    attend,
    block_at,
    new_query,
    skip,
)
from attnkernels.hopper.fragments import Descriptor, present
from attnkernels.hopper.gather import gather_queries
from attnkernels.hopper.keys import Cache, fill_keys, fill_transposed
from attnkernels.hopper.latent import HALVES, new_relay, sum_half, weigh_tile
from attnkernels.hopper.lazy_shift import declare_vote
from attnkernels.hopper.pair_blocks import BiasTiles, fill_bias
from attnkernels.hopper.queue import new_queue, pass_on, pass_work
from attnkernels.hopper.ring import Sequence, fill, new_ring, new_slots, place, release, take
from attnkernels.hopper.schedule import Grid, count_steps, draw_place, locate_tile, tile_at
from attnkernels.hopper.turns import FIRST_RING, SECOND_RING, open_turns
from attnkernels.launch import SIZES


class Context(NamedTuple):
    """What all the warps of a block need."""

    rings: Any
    source: Any  # of work
    group: Any
    reach: Any
    scoring: Any
    q: Any  # if the warp groups gather their own rows


class Dense(NamedTuple):
    """A dense batch as a source of work."""

    steps: Any  # of this block; under a mask, the queue and the count of tickets
    grid: Any
    jobs: Any  # of one request
    sizes: Any


@gluon.jit
def _next_work(context: Context, step: gl.tensor, last: gl.tensor, C: gl.constexpr) -> gl.tuple:
    """Also its place in the order of the tiles, if it was drawn under a mask. -1 ends the work."""
    source = context.source
    if C.packed:
        queue, work_list = source
        work = pass_work(queue, work_list + TAKEN, step, work_list)
        drawn = gl.where(work.rows > 0, 0, -1)
    else:
        if C.masked:
            drawn, batch, job, tile = 0, 0, 0, 0
            if gl.num_warps() == 1:  # the warp groups have no registers to spare for this
                drawn, batch, job, tile = _draw_tile(context, step, last, C)
            drawn, batch, job, tile = pass_on(source.steps[0], step, (drawn, batch, job, tile))
        else:
            job, tile = locate_tile(step, source.grid, C.paired)
            batch, job = divide(job, source.jobs)
            drawn = gl.where(step < source.steps, 0, -1)
        work = forward_work(batch, job, tile * C.tile_queries, source.sizes)
    return work, drawn


@gluon.jit
def _draw_tile(context: Context, step: gl.tensor, last: gl.tensor, C: gl.constexpr) -> gl.tuple:
    steps, grid, jobs, sizes = context.source
    drawn = draw_place(last, steps[1], step, grid, C.paired)
    is_left = drawn < grid.heads * plain(grid.tiles)
    job, tile = tile_at(drawn, grid, C.paired, False)
    batch, job = divide(job, jobs)
    if C.tile_queries == MASK_BLOCK:
        if is_left:
            tile = in_causal_order(context.scoring.pairs, batch, job // sizes[3], tile)
    return gl.where(is_left, drawn, -1), batch, job, tile


@gluon.jit
def _key_blocks(work: Work, context: Context, C: gl.constexpr) -> Blocks:
    band = band_of(work.rows, work.columns, context.reach[0], context.reach[1])
    begin, end = split_blocks(work, band, C.tile_queries, C.block_n)
    pairs = context.scoring.pairs
    listed = list_of(pairs, work.row_batch, work.head, work.first)
    begin, end = turn_of(pairs, listed, begin, C.block_n), turn_of(pairs, listed, end, C.block_n)
    band = Band(band.rows, gl.where(begin < end, band.columns, 0), band.low, band.high)
    end = gl.maximum(end, 1)
    return Blocks(band, gl.minimum(begin, end - 1), end, work.column_batch & 1 == 1, listed)


@gluon.jit
def _produce(
    context: Context, inputs: gl.tuple, page_table: gl.tuple, pages: gl.tensor, C: gl.constexpr
) -> None:
    """Loads in the order in which slots come free, so V is one block behind K."""
    rings, group = context.rings, context.group
    q, k, v = inputs
    pairs, bias_tiles = context.scoring.pairs, context.scoring.bias_tiles
    bias_bytes: gl.constexpr = C.tiles_bias * C.tile_queries * C.block_n
    wait_for_the_last(C.packed)  # the other warps get their work from this one
    let_the_next_start(C.packed)
    count = 0
    step = 0
    work, drawn = _next_work(context, step, gl.to_tensor(-1), C)
    while drawn >= 0:
        blocks = _key_blocks(work, context, C)
        band, begin, end = blocks[:3]
        kv_head, head = tile_heads(work, group, C.pack)
        keys = Sequence(work.column_batch, kv_head, work.columns)
        cache = Cache(page_table, pages, band.low)
        key = 0
        for index in range(end - begin + 1):
            last = key
            if index < end - begin:
                key = block_at(blocks, pairs, begin + index, C)[0] * C.block_n
                for piece in gl.static_range(C.pieces):
                    number = (count + index) * C.pieces + piece
                    fill_keys(rings.k, number, k, keys, cache, key, C, bias_bytes, piece)
                if bias_bytes:
                    where, slot = (
                        (work.row_batch, head, work.first, key),
                        place(rings.k, count + index)[0],
                    )
                    fill_bias(bias_tiles, pairs.bias, where, slot, rings.k.full)
            if index == 0:
                for member in gl.static_range(0 if C.gathers else C.groups):
                    first = work.first + member * (C.rows // C.pack)
                    queries = Sequence(work.row_batch, head, work.rows)
                    fill(rings.q, step * C.groups + member, q, queries, first, C.packed)
            elif C.fp8:
                fill_transposed(rings.v, count + index - 1, v[0], keys, last)
            elif not C.latent:
                fill_keys(rings.v, count + index - 1, v, keys, cache, last, C)
        count += end - begin
        step += 1
        work, drawn = _next_work(context, step, drawn, C)


@gluon.jit
def _consume(context: Context, outputs: Outputs, MEMBER: gl.constexpr, C: gl.constexpr) -> None:
    rings, group, scoring = context.rings, context.group, context.scoring
    open_turns(MEMBER, C)
    count = 0
    step = 0
    work, drawn = _next_work(context, step, gl.to_tensor(-1), C)
    while drawn >= 0:
        blocks = _key_blocks(work, context, C)
        first, q_count = work.first + MEMBER * (C.rows // C.pack), step * C.groups + MEMBER
        if C.gathers:
            gather_queries(rings.q, q_count, context.q, work, group, first, C)
        stream = Stream(rings, new_query(q_count, work, group, blocks, first, scoring, C), scoring)
        if C.latent:
            if MEMBER == 0:
                count = weigh_tile(count, stream, C)
            else:
                count, sums = sum_half(count, rings, blocks, MEMBER - 1, C)
                column: gl.constexpr = (MEMBER - 1) * C.value_dim // HALVES
                store_tile(outputs, work, group, work.first, sums, MEMBER, C, column)
        elif MEMBER == 0 or first < work.rows:
            count, sums = attend(count, stream, MEMBER, C)
            store_tile(outputs, work, group, first, sums, MEMBER, C)
        else:
            take(rings.q, q_count)
            release(rings.q, q_count)
            count = skip(count, rings, blocks.end - blocks.begin, MEMBER, C)
        step += 1
        work, drawn = _next_work(context, step, drawn, C)
    if outputs.out_descriptor is not None:
        tma.store_wait(0)


@gluon.jit
def _new_rings(dtype: gl.constexpr, C: gl.constexpr) -> Rings:
    readers: gl.constexpr = HALVES if C.latent else C.groups
    q = new_ring(dtype, C.groups * C.q_stages, 1, C.rows, C.dim, C.rest)
    width: gl.constexpr = C.dim // C.pieces
    k = new_ring(dtype, C.stages * C.pieces, readers, C.block_n, width, C.rest, FIRST_RING)
    if C.latent:
        v = new_relay(dtype, C)
    elif C.fp8:
        v = new_ring(dtype, C.stages, readers, C.value_dim, C.block_n, 0, SECOND_RING)
    else:
        v = new_ring(dtype, C.stages, readers, C.block_n, C.value_dim, C.value_rest, SECOND_RING)
    return Rings(q, k, v)


@gluon.jit(do_not_specialize=SIZES)
def hopper_forward(
    q: gl.base_value,  # a descriptor, unless its rows are gathered
    q_rest: Descriptor,
    k: Descriptor,
    k_rest: Descriptor,
    v: Descriptor,
    v_rest: Descriptor,
    out_descriptor: Descriptor,
    bias_descriptor: Descriptor,
    tickets: gl.tensor,
    out: gl.tuple,
    lse: gl.tuple,
    partials: gl.tensor,
    work_list: gl.tensor,
    page_table: gl.tuple,
    sinks: gl.tuple,
    q_scale: gl.tensor,
    k_scale: gl.tensor,
    v_scale: gl.tensor,
    bias: gl.tuple,
    alibi: gl.tuple,
    seed: gl.tensor,
    mask_bits: gl.tensor,
    mask_lists: gl.tuple,
    batch: gl.tensor,  # of k: in a paged cache, the pages
    columns: gl.tensor,
    heads: gl.tensor,
    group: gl.tensor,
    rows: gl.tensor,
    splits: gl.tensor,
    jobs: gl.uint64,  # of one request. It and the next three come with their reciprocals
    tiles: gl.uint64,
    tail: gl.uint64,
    workers: gl.uint64,
    behind: gl.tensor,
    ahead: gl.tensor,
    scale: gl.tensor,
    cap: gl.tensor,
    dropout: gl.tensor,
    C: gl.constexpr,
) -> None:
    declare_vote()
    rings = _new_rings(k.dtype, C)
    readers: gl.constexpr = 3 if C.latent else C.groups
    if C.packed:
        source = (new_queue(readers), work_list)
    else:
        grid = Grid(batch * plain(jobs), tiles, tail, workers)
        sizes = (heads, rows, columns, 1 if partials is None else splits)
        steps = (new_queue(readers), tickets) if C.masked else count_steps(grid, C.paired)
        source = Dense(steps, grid, jobs, sizes)
    let_the_next_start(partials is not None and not C.packed)

    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    if bias_descriptor is None:
        bias_tiles = BiasTiles(None, None)
    else:
        slots = new_slots(bias_descriptor.dtype, C.stages, C.tile_queries, C.block_n)
        bias_tiles = BiasTiles(bias_descriptor, slots)
    scoring = Scoring(
        scale * load_scale(q_scale) * load_scale(k_scale), cap, pairs, bias_tiles, None
    )
    context = Context(rings, source, group, (behind, ahead), scoring, q if C.gathers else ())
    inputs = (present(q, q_rest), present(k, k_rest), present(v, v_rest))
    if out_descriptor is None:
        out_slots = ()
    else:
        width: gl.constexpr = min(C.value_dim, 128)
        out_slots = new_slots(out_descriptor.dtype, C.groups, C.rows, width)
    out_scale = load_scale(v_scale) * keep_scale(pairs)
    outputs = Outputs(out, out_descriptor, out_slots, lse, partials, sinks, out_scale)
    # Each list of registers a thread leaves out the first warp group, which gets what remains.
    if C.latent or C.groups == 3:
        gl.warp_specialize(
            [
                (_consume, (context, outputs, 0, C)),
                (_consume, (context, outputs, 1, C)),
                (_consume, (context, outputs, 2, C)),
                (_produce, (context, inputs, page_table, batch, C)),
            ],
            [4, 4, 1],
            [176, 176, 40] if C.latent else [160, 160, 32],
        )
    elif C.groups == 2:
        gl.warp_specialize(
            [
                (_consume, (context, outputs, 0, C)),
                (_consume, (context, outputs, 1, C)),
                (_produce, (context, inputs, page_table, batch, C)),
            ],
            [4, 1],
            [240, 24] if not C.packed else [224, 56] if C.overlaps else [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (context, outputs, 0, C)),
                (_produce, (context, inputs, page_table, batch, C)),
            ],
            [1],
            [56],
        )
