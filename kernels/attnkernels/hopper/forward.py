"""The forward pass. One warp streams K and V through TMA; warp groups each own some query rows.

Blocks are persistent. One whose sums overflowed under a frozen maximum does its tiles again.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from attnkernels.common.band import Band, column_blocks
from attnkernels.common.softmax import (
    log_sum_exp,
    reciprocal,
)
from attnkernels.compat import barrier, tma_store
from attnkernels.hopper.forward_tile import Rings, attend, per_row
from attnkernels.hopper.fragments import (
    Descriptor,
    Shared,
    accumulator_layout,
    as_left,
    publish,
    unpack,
)
from attnkernels.hopper.overflow import Verdict, any_overflowed, new_verdict, report
from attnkernels.hopper.ring import (
    as_matrix,
    fill,
    new_ring,
    new_slots,
    release,
    take,
)
from attnkernels.hopper.schedule import count_steps, locate_tile
from attnkernels.launch import SIZES


@gluon.jit
def _tile(step: gl.tensor, sizes: gl.tuple, band: Band, C: gl.constexpr) -> gl.tuple:
    """This block's tile, and its key blocks: at least one, so that blind rows get their zeros."""
    _, heads, _ = sizes
    batch, head, first = locate_tile(step, heads, band.rows, C.groups * C.rows, C.paired)
    begin, _, _, end = column_blocks(band, first, first + C.groups * C.rows - 1, C.block_n)
    end = gl.maximum(end, 1)
    return batch, head, first, gl.minimum(begin, end - 1), end


@gluon.jit
def _produce(
    inputs: gl.tuple, rings: Rings, verdict: Verdict, sizes: gl.tuple, band: Band, C: gl.constexpr
) -> None:
    q, k, v = inputs
    steps, _, group = sizes
    count = 0
    step = 0
    last_step = steps
    while step < last_step:
        batch, head, first, begin, end = _tile(step % steps, sizes, band, C)
        for index in range(end - begin):
            key = (end - 1 - index) * C.block_n
            fill(rings.k, count, k, batch, head // group, key)
            if index == 0:  # after K, whose slot frees sooner
                for member in gl.static_range(C.groups):
                    fill(rings.q, step * C.groups + member, q, batch, head, first + member * C.rows)
            fill(rings.v, count, v, batch, head // group, key)
            count += 1
        step += 1
        if C.freeze_maximum:
            if step == steps:
                last_step += steps * any_overflowed(verdict, C.groups)


@gluon.jit
def _store_output(
    out: Descriptor,
    slot: Shared,
    values: gl.tensor,
    batch: gl.tensor,
    head: gl.tensor,
    first: gl.tensor,
) -> None:
    """Through a slot that may be half as wide as the head: at 256, no more fits."""
    width: gl.constexpr = out.block_shape[3]
    if width == values.shape[1]:
        parts = (values,)
    else:
        parts = values.reshape([values.shape[0], 2, width]).permute(0, 2, 1).split()
    for index in gl.static_range(len(parts)):
        tma.store_wait(0)
        barrier()
        publish(as_matrix(slot), parts[index])
        tma_store(out, [batch, head, first, index * width], slot)


@gluon.jit
def _consume(
    outputs: gl.tuple,
    rings: Rings,
    verdict: Verdict,
    sizes: gl.tuple,
    band: Band,
    scale: gl.tensor,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> None:
    out, out_slots, lse = outputs
    steps, heads, _ = sizes
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(C.block_n))
    all_sums = gl.zeros([C.rows], gl.float32, by_row)
    count = 0
    step = 0
    last_step = steps
    while step < last_step:
        batch, head, first, begin, end = _tile(step % steps, sizes, band, C)
        first += MEMBER * C.rows
        # Q stays in shared memory. In registers it is 3% faster, but for some tile shapes
        # ptxas 12.8 overwrites an operand that a later turn of the loop still needs.
        q = take(rings.q, step * C.groups + MEMBER)
        count, pairs, acc, m, quad_sums = attend(
            count, q, rings, band, first, begin, end, scale, step >= steps, C
        )
        weights = as_left(unpack(pairs, q.dtype), q.dtype, C.dim)
        acc_job = warpgroup_mma(weights, take(rings.v, count), acc, is_async=True)
        release(rings.q, step * C.groups + MEMBER)
        l = gl.convert_layout(gl.sum(quad_sums, 1), by_row)
        factor = reciprocal(l)
        acc, weights = warpgroup_mma_wait(0, deps=[acc_job, weights])
        release(rings.v, count)
        count += 1

        values = (acc * per_row(factor, acc)).to(q.dtype)
        _store_output(out, out_slots.index(MEMBER), values, batch, head, first)
        if lse is not None:
            rows = first + gl.arange(0, C.rows, by_row)
            start = (batch.to(gl.int64) * heads + head) * band.rows
            gl.store(lse + start + rows, log_sum_exp(m, l), rows < band.rows)
        step += 1
        if C.freeze_maximum:
            all_sums += l
            if step == steps:
                report(verdict, all_sums, MEMBER)
                last_step += steps * any_overflowed(verdict, C.groups)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=SIZES)
def hopper_forward(
    q: Descriptor,
    k: Descriptor,
    v: Descriptor,
    out: Descriptor,
    lse: gl.tensor,
    batch: gl.tensor,
    heads: gl.tensor,
    group: gl.tensor,
    rows: gl.tensor,
    columns: gl.tensor,
    low: gl.tensor,
    high: gl.tensor,
    scale: gl.tensor,
    C: gl.constexpr,
) -> None:
    rings = Rings(
        new_ring(q, C.groups * C.q_stages, 1),
        new_ring(k, C.stages, C.groups),
        new_ring(v, C.stages, C.groups),
    )
    outputs = (out, new_slots(out, C.groups), lse)
    verdict = new_verdict(C.groups)
    steps = count_steps(batch * heads * gl.cdiv(rows, C.groups * C.rows), C.paired)
    sizes, band = (steps, heads, group), Band(rows, columns, low, high)
    if C.groups == 1:
        gl.warp_specialize(
            [
                (_consume, (outputs, rings, verdict, sizes, band, scale, 0, C)),
                (_produce, ((q, k, v), rings, verdict, sizes, band, C)),
            ],
            [1],
            [40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (outputs, rings, verdict, sizes, band, scale, 0, C)),
                (_consume, (outputs, rings, verdict, sizes, band, scale, 1, C)),
                (_produce, ((q, k, v), rings, verdict, sizes, band, C)),
            ],
            [4, 1],
            [240, 24] if C.dim == 256 else [232, 40],  # registers a thread
        )
