"""MLA decoding, where V is the first 512 of K's 576 columns.

One warp group has too few registers for such an output. So one takes the softmax, and passes the
weights to two others, which each sum half of the columns from the same slot of K.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from attnkernels.common.softmax import finish_rows, first_shift, raise_shift, weigh
from attnkernels.compat import barrier
from attnkernels.hopper.forward_tile import (
    Blocks,
    Rings,
    Stream,
    dropped,
    load_bits,
    look_up,
    masked_scores,
)
from attnkernels.hopper.fragments import (
    accumulator_layout,
    new_sums,
    publish,
    scale_rows,
    start_products,
)
from attnkernels.hopper.ring import await_free, new_ring, release, take

HALVES = gl.constexpr(2)


class Relay(NamedTuple):
    """In place of V's ring."""

    weights: Any
    carry: Any  # and after a tile's last block
    m: Any
    l: Any


@gluon.jit
def new_relay(dtype: gl.constexpr, C: gl.constexpr) -> Relay:
    flat: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    return Relay(
        new_ring(dtype, 1, HALVES, C.rows, C.block_n, 0),
        gl.allocate_shared_memory(gl.float32, [C.rows], flat),
        gl.allocate_shared_memory(gl.float32, [C.rows], flat),
        gl.allocate_shared_memory(gl.float32, [C.rows], flat),
    )


@gluon.jit
def weigh_tile(count: gl.tensor, stream: Stream, C: gl.constexpr) -> gl.tensor:
    rings, query, _ = stream
    relay, blocks = rings.v, query.blocks
    l = gl.zeros_like(query.rows).to(gl.float32)
    shift, q = first_shift(l), take(rings.q, query.count)
    for turn in range(blocks.begin, blocks.end):
        block = load_bits(stream, look_up(stream, turn, C))
        job = start_products(q, take(rings.k, count))
        scores = masked_scores(warpgroup_mma_wait(0, deps=[job]), stream, block, C)
        shift, carry = raise_shift(scores, shift, query.factor)
        p = weigh(scores, shift, query.factor)
        l = l * carry + gl.sum(p, 1)
        await_free(relay.weights, count)
        relay.carry.store(carry)
        if turn == blocks.end - 1:
            m, total = finish_rows(shift, l, query.factor, q[0].dtype)
            relay.m.store(m)
            relay.l.store(total)
        publish(relay.weights.slots[0].index(0), dropped(p, stream, block, C))
        mbarrier.arrive(relay.weights.full.index(0))
        count += 1
    release(rings.q, query.count)
    return count


@gluon.jit
def sum_half(
    count: gl.tensor, rings: Rings, blocks: Blocks, HALF: gl.constexpr, C: gl.constexpr
) -> gl.tuple:
    """Gives the count of K's ring, and acc, m and l."""
    # In two parts: ptxas wants room for a whole product in the registers that a launch starts with.
    width: gl.constexpr = C.value_dim // HALVES // 2
    by_row: gl.constexpr = gl.SliceLayout(1, accumulator_layout(width))
    relay, acc = rings.v, new_sums(C.rows, width, width)
    m = gl.zeros([C.rows], gl.float32, by_row)
    l = m
    for _index in range(blocks.begin, blocks.end):
        k, weights = take(rings.k, count)[0], take(relay.weights, count)[0]
        carry, m, l = relay.carry.load(by_row), relay.m.load(by_row), relay.l.load(by_row)
        acc, jobs = scale_rows(acc, carry), ()
        for part in gl.static_range(2):
            v = k.slice((2 * HALF + part) * width, width, dim=1)
            jobs += (warpgroup_mma(weights, v, acc[part], is_async=True),)
        acc = [warpgroup_mma_wait(0, deps=[job]) for job in jobs]
        release(rings.k, count)
        barrier()
        release(relay.weights, count)
        count += 1
    return count, (acc, m, l)
