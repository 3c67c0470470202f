"""Summing dQ in the launch that sums dK and dV.

The two warp groups swap their dS through shared memory. Each multiplies both by K for half of the
block, and adds that into an fp32 tensor. It takes five products where two launches take seven,
but the order of the additions varies from run to run.

dQ lags one block behind, so that neither warp group has to wait for the other.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
)

from attnkernels.common.blocks import Matrices, padded, store_block
from attnkernels.common.overlap import wait_for_the_last
from attnkernels.common.row_statistics import BLOCK
from attnkernels.common.work import program_work, scratch_row
from attnkernels.compat import barrier
from attnkernels.hopper.bulk_add import WARP_ROWS, add_staged, declare_stage, in_row_order
from attnkernels.hopper.fragments import WARP_GROUP_ROWS, new_accumulator
from attnkernels.hopper.ring import Ring, new_barriers, new_slots, slot_of
from attnkernels.launch import SIZES

GROUPS = gl.constexpr(2)
ROWS = gl.constexpr(WARP_GROUP_ROWS)


class Exchange(NamedTuple):
    d_s_slots: Any  # each group's, for even and for odd blocks
    published: Any  # a barrier for even blocks, and one for odd
    d_q_sums: Any


@gluon.jit
def new_exchange(d_q_sums: gl.tensor, dtype: gl.constexpr, C: gl.constexpr) -> Exchange:
    declare_stage()
    return Exchange(
        new_slots(dtype, 2 * GROUPS, ROWS, C.block_n), new_barriers(2, GROUPS), d_q_sums
    )


@gluon.jit
def share_d_s(exchange: Exchange, d_s: gl.tensor, count: gl.tensor, MEMBER: gl.constexpr) -> None:
    exchange.d_s_slots.index((count & 1) * GROUPS + MEMBER).store(d_s)


@gluon.jit
def hand_over(
    exchange: Exchange, count: gl.tensor, row: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> None:
    """A block's dS to both warp groups, and the staged dQ to TMA. One fence serves both."""
    fence_async_shared()
    barrier()
    mbarrier.arrive(exchange.published.index(count & 1))
    add_dq(exchange, row, MEMBER, C)


@gluon.constexpr_function
def _own_columns(member: int, block_n: int, dim: int, rest: int) -> int:
    return dim if block_n > WARP_GROUP_ROWS else rest if rest and member else WARP_GROUP_ROWS


@gluon.jit
def start_dq(
    exchange: Exchange,
    k_ring: Ring,
    step: gl.tensor,
    count: gl.tensor,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tensor:
    """This warp group's share of dSᵀ·K: half of the queries, or a part or half of the head."""
    mbarrier.wait(exchange.published.index(count & 1), count >> 1 & 1)
    d_q = new_accumulator(ROWS, _own_columns(MEMBER, C.block_n, C.dim, C.rest))
    for member in gl.static_range(GROUPS):
        d_s = exchange.d_s_slots.index((count & 1) * GROUPS + member)
        k = slot_of(k_ring, step * GROUPS + member)[MEMBER if C.rest else 0]
        if C.block_n > ROWS:
            d_s = d_s.slice(MEMBER * ROWS, ROWS, dim=1)
        elif not C.rest:
            k = k.slice(MEMBER * ROWS, ROWS, dim=1)
        d_q = warpgroup_mma(d_s.permute((1, 0)), k, d_q, use_acc=member > 0, is_async=True)
    return d_q


@gluon.jit
def add_dq(exchange: Exchange, row: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr) -> None:
    """Once it is staged and fenced. `row` is below 0 before a tile's first block."""
    if row >= 0:
        width: gl.constexpr = C.dim + C.rest
        share: gl.constexpr = MEMBER * ROWS * (width if C.block_n > ROWS else WARP_ROWS)
        columns: gl.constexpr = _own_columns(MEMBER, C.block_n, C.dim, C.rest)
        add_staged(exchange.d_q_sums + (row.to(gl.int64) * width + share), columns, width, MEMBER)


@triton.jit(do_not_specialize=SIZES)
def scale_dq(
    d_q_sums: tl.tensor,
    d_q: Matrices,
    work_list: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    DIM: tl.constexpr,
    SUMS_DIM: tl.constexpr,
) -> None:
    # The last sums are still in L2.
    work = program_work(work_list, heads, (heads, rows, rows, 0), BLOCK, LAST_FIRST=True)
    if work.first < work.rows:
        firsts = scratch_row(work, work.head, work.rows) + work.first
        firsts += tl.arange(0, BLOCK // WARP_ROWS)[:, None] * WARP_ROWS
        offsets = tl.arange(0, WARP_ROWS * padded(DIM))[None, :]
        wait_for_the_last(True)
        sums = tl.load(d_q_sums + firsts * SUMS_DIM + offsets, offsets < WARP_ROWS * SUMS_DIM)
        values = (in_row_order(sums) * scale).to(d_q[0].dtype.element_ty)
        store_block(d_q, work.row_batch, work.head, work.first, work.rows, values, DIM)
