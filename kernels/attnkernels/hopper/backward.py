"""The backward pass: one kernel, which keeps a tile of two tensors and streams two others past it.

To sum dK and dV it keeps K and V and streams Q and dO; to sum dQ it does the reverse. Either way,
with resident r1, r2 and streamed t1, t2, and with S, P and dS transposed when the rows are keys:

    S = r1·t1ᵀ    dP = r2·t2ᵀ    dS = P ∘ (dP - delta)    d_r1 += dS·t1    dV += P·t2
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from attnkernels.common.band import Band, column_blocks
from attnkernels.common.softmax import LN_2
from attnkernels.compat import barrier, tma_load, tma_store
from attnkernels.hopper.backward_block import Operands, Tile, add_block
from attnkernels.hopper.fragments import (
    Descriptor,
    Shared,
    accumulator_layout,
    new_accumulator,
    publish,
)
from attnkernels.hopper.fused_dq import GROUPS, ROWS, Exchange, finish_tile, new_exchange
from attnkernels.hopper.ring import as_matrix, claim, fill, new_ring, release, slot_of, take
from attnkernels.hopper.schedule import count_steps, locate_tile
from attnkernels.launch import SIZES
from attnkernels.portable.row_statistics import DELTA, PLANES, SHIFT, plane

BLOCK_M = gl.constexpr(GROUPS.value * ROWS.value)


@gluon.jit
def _locate(step: gl.tensor, sizes: gl.tuple, band: Band, C: gl.constexpr) -> gl.tuple:
    """This block's tile, and the ranges of its outer and inner loops: heads, and column blocks."""
    _, heads, group, _ = sizes
    batch, head, first = locate_tile(step, heads, band.rows, BLOCK_M, C.paired)
    begin, _, _, end = column_blocks(band, first, first + BLOCK_M - 1, C.block_n)
    if C.keys_resident:
        streamed = (head * group, head * group + group)
    else:
        streamed = (head // group, head // group + 1)
    if C.in_step:
        outer, inner = (begin, end), streamed
    else:
        outer, inner = streamed, (begin, end)
    return (batch, head, first), outer, inner


@gluon.jit
def _head_and_block(
    i: gl.tensor, j: gl.tensor, outer: gl.tuple, step: gl.tensor, C: gl.constexpr
) -> gl.tuple:
    """`in_step` keeps the card on the same queries at the same time, or a group would overflow L2.

    Causal key tiles have their last queries in common, and pairs of them take equally long. So the
    first tile of a pair starts from the last queries, and the second ends there.
    """
    if C.in_step:
        head, block = j, i if step % 2 == 1 else outer[0] + outer[1] - 1 - i
    else:
        head, block = i, j
    return head, block


@gluon.jit
def _fill_residents(
    step: gl.tensor, inputs: Operands, rings: Operands, corner: gl.tuple, C: gl.constexpr
) -> None:
    batch, head, first = corner
    head //= C.shares
    for member in gl.static_range(GROUPS):
        fill(rings.r1, step * GROUPS + member, inputs.r1, batch, head, first + member * ROWS)
        if C.sums_r1:
            fill(rings.r2, step * GROUPS + member, inputs.r2, batch, head, first + member * ROWS)


@gluon.jit
def _produce(
    inputs: Operands,
    rings: Operands,
    statistics: gl.base_value,
    statistic_slots: gl.tuple,
    sizes: gl.tuple,
    band: Band,
    C: gl.constexpr,
) -> None:
    steps, heads, group, length = sizes
    count = 0
    for step in range(steps):
        corner, outer, inner = _locate(step, sizes, band, C)
        batch, start = corner[0], count
        if outer[0] == outer[1] or inner[0] == inner[1]:
            _fill_residents(step, inputs, rings, corner, C)
        for i in range(outer[0], outer[1]):
            for j in range(inner[0], inner[1]):
                head, block = _head_and_block(i, j, outer, step, C)
                column = block * C.block_n
                if C.keys_resident:  # the queries' statistics travel with them
                    index = claim(rings.t1, count, inputs.t1.block_type.nbytes + 8 * C.block_n)
                    full, slot = rings.t1.full.index(index), rings.t1.slots.index(index)
                    tma_load(inputs.t1, [batch, head, column, 0], full, slot)
                    offset = (batch * heads * group + head) * PLANES * length + column
                    for which in gl.static_range(2):
                        row = statistic_slots[which].index(index)
                        tma_load(statistics, [offset + which * length], full, row)
                else:
                    fill(rings.t1, count, inputs.t1, batch, head, column)
                fill(rings.t2, count, inputs.t2, batch, head, column)
                if count == start:  # after the first block, whose slots free sooner
                    _fill_residents(step, inputs, rings, corner, C)
                count += 1


@gluon.jit
def _consume(
    outputs: gl.tuple,
    rings: Operands,
    statistics: gl.base_value,
    exchange: Exchange,
    sizes: gl.tuple,
    band: Band,
    scale: gl.tensor,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> None:
    """`statistics` are slots if keys are resident, and a pointer if queries are."""
    d_r1, d_v = outputs
    steps, heads, _, length = sizes
    count = 0
    for step in range(steps):
        corner, outer, inner = _locate(step, sizes, band, C)
        batch, own_head, first = corner
        first += MEMBER * ROWS
        rows = first + gl.arange(0, ROWS, gl.SliceLayout(1, accumulator_layout(C.block_n)))
        _, clear_begin, clear_end, _ = column_blocks(band, first, first + ROWS - 1, C.block_n)
        if C.keys_resident:
            own_statistics = statistics
        else:
            own_statistics = (
                gl.load(statistics + plane(batch * heads + own_head, SHIFT, length) + rows),
                gl.load(statistics + plane(batch * heads + own_head, DELTA, length) + rows),
            )
        if C.adds_dq:
            # Rows past the last key must not reach dQ: move them where they see nothing.
            rows = gl.where(rows < band.rows, rows, band.columns + C.block_n - band.low)
            clear_end = gl.where(first + ROWS <= band.rows, clear_end, 0)
        tile = Tile(step, band, rows, clear_begin, clear_end, own_statistics, scale)

        resident = step * GROUPS + MEMBER
        take(rings.r1, resident)
        if C.sums_r1:
            take(rings.r2, resident)
        sums = (new_accumulator(ROWS, C.dim), new_accumulator(ROWS, C.dim))
        for i in range(outer[0], outer[1]):
            for j in range(inner[0], inner[1]):
                head, block = _head_and_block(i, j, outer, step, C)
                sums = add_block(
                    sums, tile, rings, exchange, count, (batch, head, block), MEMBER, C
                )
                count += 1
        if C.adds_dq:
            finish_tile(exchange, step)

        # The sums leave through the resident tiles' slots: no other room is left.
        if C.sums_r1:
            _store(
                d_r1, slot_of(rings.r1, resident), sums[0] * (scale * LN_2), batch, own_head, first
            )
        if C.sums_dv:
            _store(d_v, slot_of(rings.r2, resident), sums[1], batch, own_head, first)
        tma.store_wait(0)
        barrier()
        release(rings.r1, resident)
        if C.sums_r1:
            release(rings.r2, resident)


@gluon.jit
def _store(
    descriptor: Descriptor,
    slot: Shared,
    values: gl.tensor,
    batch: gl.tensor,
    head: gl.tensor,
    first: gl.tensor,
) -> None:
    barrier()
    publish(as_matrix(slot), values)
    tma_store(descriptor, [batch, head, first, 0], slot)


@gluon.jit(do_not_specialize=SIZES)
def hopper_backward(
    r1: Descriptor,
    r2: Descriptor,
    t1: Descriptor,
    t2: Descriptor,
    statistics: gl.base_value,
    d_r1: Descriptor,
    d_v: Descriptor,
    d_q_sums: Descriptor,
    batch: gl.tensor,
    heads: gl.tensor,
    group: gl.tensor,
    rows: gl.tensor,
    columns: gl.tensor,
    low: gl.tensor,
    high: gl.tensor,
    length: gl.tensor,
    scale: gl.tensor,
    C: gl.constexpr,
) -> None:
    """`heads` counts the resident heads, or their shares. If keys are resident, `statistics` is a
    descriptor.
    """
    r1_ring = new_ring(r1, GROUPS * C.resident_stages, 1)
    rings = Operands(
        r1_ring,
        new_ring(r2, GROUPS * C.resident_stages, 1) if C.sums_r1 else r1_ring,
        new_ring(t1, C.t1_stages, GROUPS),
        new_ring(t2, C.t2_stages, GROUPS),
    )
    if C.keys_resident:
        source = (
            gl.allocate_shared_memory(gl.float32, [C.t1_stages, C.block_n], statistics.layout),
            gl.allocate_shared_memory(gl.float32, [C.t1_stages, C.block_n], statistics.layout),
        )
    else:
        source = statistics
    exchange = new_exchange(d_q_sums, d_r1.dtype, C) if C.adds_dq else ()
    steps = count_steps(batch * heads * gl.cdiv(rows, BLOCK_M), C.paired)
    sizes, band = (steps, heads, group, length), Band(rows, columns, low, high)
    gl.warp_specialize(
        [
            (_consume, ((d_r1, d_v), rings, source, exchange, sizes, band, scale, 0, C)),
            (_consume, ((d_r1, d_v), rings, source, exchange, sizes, band, scale, 1, C)),
            (_produce, (Operands(r1, r2, t1, t2), rings, statistics, source, sizes, band, C)),
        ],
        [4, 1],
        [240, 24],  # registers a thread
    )
