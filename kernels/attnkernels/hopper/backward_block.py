"""What one warp group does with one streamed block in the backward pass."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma_wait

from attnkernels.common.band import visible
from attnkernels.common.pairs import (
    Scoring,
    add_d_bias,
    add_terms,
    kept_weights,
    mark_dropped,
    through_dropout,
)
from attnkernels.common.rough_rows import EVERY_BLOCK, snapped
from attnkernels.common.row_statistics import DELTA, SHIFT
from attnkernels.common.scores import score_factor, through_cap, to_scores
from attnkernels.hopper.bulk_add import stage
from attnkernels.hopper.fragments import (
    accumulator_layout,
    await_sums,
    start_products,
    start_sums,
)
from attnkernels.hopper.fused_dq import GROUPS, ROWS, Exchange, hand_over, share_d_s, start_dq
from attnkernels.hopper.pair_blocks import Block, hide_masked, own_bias, with_bits
from attnkernels.hopper.ring import keep_order, place, release, slot_of, take
from attnkernels.hopper.turns import await_turn, pass_turn


class Operands(NamedTuple):
    """The descriptors, or the rings, of Q or K and of dO or V, for each side."""

    resident_qk: Any
    resident_vo: Any
    streamed_qk: Any
    streamed_vo: Any


class Tile(NamedTuple):
    """What stays the same while blocks stream past."""

    step: Any
    band: Any
    rows: Any
    clear_begin: Any
    clear_end: Any
    statistics: Any
    terms: Any


@gluon.jit
def _statistic(
    tile: Tile, rings: Operands, count: gl.tensor, WHICH: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Shaped to broadcast over a block of scores."""
    if C.keys_resident:
        slot = tile.statistics[WHICH].index(place(rings.streamed_qk, count)[0])
        values = slot.load(gl.SliceLayout(0, accumulator_layout(C.block_n)))[None, :]
    else:
        values = tile.statistics[WHICH][:, None]
    return values


@gluon.jit
def _probabilities(
    scores: gl.tensor,
    shift: gl.tensor,
    tile: Tile,
    scoring: Scoring,
    block: Block,
    index: gl.tensor,  # of the streamed slot
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tensor:
    """Marked by dropout."""
    scale, cap, pairs, tiles, _ = scoring
    offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, scores.type.layout))
    first = block.index * C.block_n
    if tiles.slots is None:
        scores = add_terms(scores, pairs, tile.terms, first, offsets)
    else:
        bias = own_bias(tiles, index, scores, MEMBER, C.keys_resident)
        scores = add_terms(scores, pairs, tile.terms, first, offsets, bias)
    exponents = scores * score_factor(scale, cap, C.scale_first) - shift
    exponents = hide_masked(exponents, block, C)
    if block.index < tile.clear_begin or block.index >= tile.clear_end:
        if tile.clear_end == EVERY_BLOCK:
            exponents = snapped(exponents, shift)
        if C.masks_low or C.masks_high:
            seen = visible(tile.band, tile.rows, first, offsets, C.masks_low, C.masks_high)
            exponents = gl.where(seen, exponents, -float("inf"))
    return mark_dropped(gl.exp2(exponents), pairs, tile.terms, first, offsets, C.keys_resident)


@gluon.jit
def add_block(
    sums: gl.tuple,
    tile: Tile,
    scoring: Scoring,
    rings: Operands,
    exchange: Exchange,
    count: gl.tensor,
    listed: gl.tuple,  # the block's index, and the slot of its bits
    d_q_rows: gl.tuple,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Each product is started as early as it can be, and each slot released after its last use.

    `d_q_rows` says where the dQ of the last two blocks goes, the latest first.
    """
    d_qk, d_v = sums
    scale, cap, pairs, _, d_bias = scoring
    resident = tile.step * GROUPS + MEMBER
    qk = take(rings.streamed_qk, count)
    dtype: gl.constexpr = qk[0].dtype
    await_turn(MEMBER, C)
    products_job = start_products(slot_of(rings.resident_qk, resident), qk)
    vo = take(rings.streamed_vo, count)
    if C.sums_dqk:
        d_p_job = start_products(slot_of(rings.resident_vo, resident), vo)
    pass_turn(MEMBER, C)
    block = with_bits(pairs, listed[0], listed[1], tile.rows)
    if C.turns:  # until now, when there is nothing to do but wait
        if d_q_rows[0] >= 0:
            hand_over(exchange, count - 1, d_q_rows[1], MEMBER, C)
    shift = _statistic(tile, rings, count, SHIFT, C)
    products = warpgroup_mma_wait(len(vo) if C.sums_dqk else 0, deps=[products_job])
    scores = to_scores(products, scale, cap, C.scale_first, ROUGH=True)
    index = 0 if scoring.bias_tiles.slots is None else place(rings.streamed_qk, count)[0]
    p = _probabilities(scores, shift, tile, scoring, block, index, MEMBER, C)

    if C.sums_dqk:
        if not C.turns:  # where registers are that tight, ptxas waits for dP first all the same
            keep_order(rings.streamed_vo, count)
        d_p, p = warpgroup_mma_wait(0, deps=[d_p_job, p])
        delta = _statistic(tile, rings, count, DELTA, C)
        if not C.sums_dv:
            release(rings.streamed_vo, count)
        undropped, d_p = through_dropout(p, d_p, pairs)
        d_s = undropped * (d_p - delta)
        if d_bias is not None:
            offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, d_s.type.layout))
            add_d_bias(d_bias, d_s, tile.terms, tile.band, block.index * C.block_n + offsets)
        d_s = through_cap(d_s, scores, cap).to(dtype)
    else:
        release(rings.streamed_qk, count)

    # dQ is sent off while the other products run, unless that needs the registers that dV frees.
    dq_first: gl.constexpr = C.adds_dq and C.block_n == ROWS
    if dq_first:
        d_q_job = start_dq(exchange, rings.resident_qk, tile.step, count - 1, MEMBER, C)
    if C.sums_dv:
        d_v_jobs = start_sums(kept_weights(p, pairs).to(dtype), vo, d_v)
    if C.adds_dq and not dq_first:
        d_q_job = start_dq(exchange, rings.resident_qk, tile.step, count - 1, MEMBER, C)
    if C.turns:
        share_d_s(exchange, d_s, count, MEMBER)
        stage(warpgroup_mma_wait(len(vo), deps=[d_q_job]), MEMBER)
    if C.sums_dqk:
        d_qk_jobs = start_sums(d_s, qk, d_qk)

    if C.sums_dv and not dq_first:
        d_v = await_sums(d_v_jobs, len(qk) if C.sums_dqk else 0)
        release(rings.streamed_vo, count)
    if C.adds_dq and not C.turns:
        stage(warpgroup_mma_wait(len(qk) + dq_first * len(vo), deps=[d_q_job]), MEMBER)
        share_d_s(exchange, d_s, count, MEMBER)
        hand_over(exchange, count, d_q_rows[0], MEMBER, C)
    if dq_first:
        d_v = await_sums(d_v_jobs, len(qk))
        release(rings.streamed_vo, count)
    if C.sums_dqk:
        d_qk = await_sums(d_qk_jobs)
        release(rings.streamed_qk, count)
    return d_qk, d_v
