"""What one warp group does with one streamed block in the backward pass."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma, warpgroup_mma_wait

from attnkernels.common.band import visible
from attnkernels.hopper.fragments import Shared, accumulator_layout, as_left, new_accumulator
from attnkernels.hopper.fused_dq import GROUPS, ROWS, Exchange, add_dq, start_dq
from attnkernels.hopper.ring import as_matrix, keep_order, place, release, slot_of, take
from attnkernels.portable.row_statistics import DELTA, SHIFT


class Operands(NamedTuple):
    """The descriptors, or the rings, of the two resident and the two streamed tensors."""

    r1: Any
    r2: Any
    t1: Any
    t2: Any


class Tile(NamedTuple):
    """What stays the same while blocks stream past."""

    step: Any
    band: Any
    rows: Any
    clear_begin: Any
    clear_end: Any
    statistics: Any
    scale: Any


@gluon.jit
def _start_product(slot: Shared, block: Shared, C: gl.constexpr) -> gl.tensor:
    product = new_accumulator(ROWS, C.block_n)
    return warpgroup_mma(
        as_matrix(slot), block.permute((1, 0)), product, use_acc=False, is_async=True
    )


@gluon.jit
def _statistic(
    tile: Tile, rings: Operands, count: gl.tensor, WHICH: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Shaped to broadcast over a block of scores."""
    if C.keys_resident:
        slot = tile.statistics[WHICH].index(place(rings.t1, count)[0])
        values = slot.load(gl.SliceLayout(0, accumulator_layout(C.block_n)))[None, :]
    else:
        values = tile.statistics[WHICH][:, None]
    return values


@gluon.jit
def _probabilities(
    exponents: gl.tensor, tile: Tile, block: gl.tensor, C: gl.constexpr
) -> gl.tensor:
    if C.low_binds or C.high_binds:
        if block < tile.clear_begin or block >= tile.clear_end:
            offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, exponents.type.layout))
            first = block * C.block_n
            seen = visible(tile.band, tile.rows, first, offsets, C.low_binds, C.high_binds)
            exponents = gl.where(seen, exponents, -float("inf"))
    return gl.exp2(exponents)


@gluon.jit
def add_block(
    sums: gl.tuple,
    tile: Tile,
    rings: Operands,
    exchange: Exchange,
    count: gl.tensor,
    corner: gl.tuple,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Each product is started as early as it can be, and each slot released after its last use."""
    d_r1, d_v = sums
    batch, head, block = corner
    resident = tile.step * GROUPS + MEMBER
    t1 = take(rings.t1, count)
    scores_job = _start_product(slot_of(rings.r1, resident), t1, C)
    t2 = take(rings.t2, count)
    if C.sums_r1:
        d_p_job = _start_product(slot_of(rings.r2, resident), t2, C)
    behind: gl.constexpr = 1 if C.sums_r1 else 0  # products for d_r1 follow those for dV
    shift = _statistic(tile, rings, count, SHIFT, C)
    scores = warpgroup_mma_wait(behind, deps=[scores_job])
    p = _probabilities(scores * tile.scale - shift, tile, block, C)

    if C.sums_r1:
        if C.dim != 128:  # where it measures faster
            keep_order(rings.t2, count)
        d_p, p = warpgroup_mma_wait(0, deps=[d_p_job, p])
        delta = _statistic(tile, rings, count, DELTA, C)
        if not C.sums_dv:
            release(rings.t2, count)
        d_s = (p * (d_p - delta)).to(t1.dtype)
    else:
        release(rings.t1, count)

    if C.sums_dv:
        weights = as_left(p, t1.dtype, C.dim)
        d_v_job = warpgroup_mma(weights, t2, d_v, is_async=True)
    if C.adds_dq:
        d_q_job = start_dq(exchange, d_s, rings.r1, tile.step, count, MEMBER, C)
    if C.sums_r1:
        d_s = as_left(d_s, t1.dtype, C.dim)
        d_r1_job = warpgroup_mma(d_s, t1, d_r1, is_async=True)

    if C.adds_dq:
        d_v, d_q, _weights = warpgroup_mma_wait(behind, deps=[d_v_job, d_q_job, weights])
        release(rings.t2, count)
        add_dq(exchange, d_q, batch, head, block * C.block_n, MEMBER, C)
    elif C.sums_dv:
        d_v, _weights = warpgroup_mma_wait(behind, deps=[d_v_job, weights])
        release(rings.t2, count)
    if C.sums_r1:
        d_r1, _d_s = warpgroup_mma_wait(0, deps=[d_r1_job, d_s])
        release(rings.t1, count)
    return d_r1, d_v
