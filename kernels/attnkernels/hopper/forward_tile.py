"""One warp group's queries against their keys, from the last key to the first.

Q·Kᵀ for a block starts together with P·V for the block before, so that the tensor cores run while
the exponentials are taken.

In bf16, only the blocks on the diagonal update the row maximum. P has fp32's range there, so any
shift that does not overflow gives the same softmax, and the other blocks need no maximum and no
rescaling.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    warpgroup_mma,
    warpgroup_mma_wait,
)

from attnkernels.common.band import Band, column_blocks, visible
from attnkernels.common.softmax import (
    NO_MAXIMUM,
    weigh,
    weigh_masked,
)
from attnkernels.hopper.fragments import (
    Shared,
    as_left,
    new_accumulator,
    pack,
    unpack,
)
from attnkernels.hopper.ring import (
    keep_order,
    release,
    take,
)


class Rings(NamedTuple):
    q: Any
    k: Any
    v: Any


@gluon.jit
def _quad_sums(p: gl.tensor) -> gl.tensor:
    """Row sums as each of a row's four threads holds them: adding those up can wait."""
    return gl.sum(gl.sum(p.reshape([p.shape[0], p.shape[1] // 8, 4, 2]), 3), 1)


@gluon.jit
def per_row(vector: gl.tensor, like: gl.tensor) -> gl.tensor:
    return gl.convert_layout(vector, gl.SliceLayout(1, like.type.layout))[:, None]


@gluon.jit
def _softmax(
    scores: gl.tensor,
    m: gl.tensor,
    l: gl.tensor,
    query: gl.tuple,
    block: gl.tensor,
    MASKED: gl.constexpr,
    FROZEN: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    _, rows, band, scale = query
    if MASKED:
        offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, scores.type.layout))
        seen = visible(band, rows, block * C.block_n, offsets, LOW=C.windowed)
    if FROZEN:
        p, carry = gl.exp2(scores * scale - m[:, None]), m
        if MASKED:
            p = gl.where(seen, p, 0.0)
    else:
        if MASKED:
            p, m, carry = weigh_masked(scores, m, scale, seen)
        else:
            p, m, carry = weigh(scores, m, scale, C.negative_scale)
        l *= per_row(carry, l)
    return p, m, l + _quad_sums(p), carry


@gluon.jit
def _sweep(
    state: gl.tuple,
    query: gl.tuple,
    rings: Rings,
    top: gl.tensor,
    bottom: gl.tensor,
    MASKED: gl.constexpr,
    FROZEN: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Key blocks top - 1 down to bottom. P·V lags one block behind."""
    count, pairs, acc, m, l = state
    dtype: gl.constexpr = rings.v.slots.dtype
    for index in range(top - bottom):
        weights = as_left(unpack(pairs, dtype), dtype, C.dim)
        k = take(rings.k, count + 1).permute((1, 0))
        scores = new_accumulator(C.rows, C.block_n)
        scores_job = warpgroup_mma(query[0], k, scores, use_acc=False, is_async=True)
        acc_job = warpgroup_mma(weights, take(rings.v, count), acc, is_async=True)
        scores = warpgroup_mma_wait(1, deps=[scores_job])
        release(rings.k, count + 1)
        p, m, l, carry = _softmax(scores, m, l, query, top - 1 - index, MASKED, FROZEN, C)
        if FROZEN or C.dim == 64:  # where it measures faster
            keep_order(rings.v, count)
        acc, _weights, p = warpgroup_mma_wait(0, deps=[acc_job, weights, p])
        release(rings.v, count)
        pairs = pack(p, dtype)
        if not FROZEN:
            acc *= per_row(carry, acc)
        count += 1
    return count, pairs, acc, m, l


@gluon.jit
def attend(
    count: gl.tensor,
    q: Shared,
    rings: Rings,
    band: Band,
    first: gl.tensor,
    begin: gl.tensor,
    end: gl.tensor,
    scale: gl.tensor,
    careful: gl.tensor,
    C: gl.constexpr,
) -> gl.tuple:
    """One warp group's rows against key blocks [begin, end), up to the last P·V.

    Gives the rings' count, the last block's packed weights, acc, m, and l as `_quad_sums`.
    If `careful`, every block updates the maximum.
    """
    _, clear_begin, _, own_end = column_blocks(band, first, first + C.rows - 1, C.block_n)
    own_end = gl.maximum(own_end, begin + 1)
    for _skipped in range(end - own_end):  # only later rows see these
        take(rings.k, count)
        release(rings.k, count)
        take(rings.v, count)
        release(rings.v, count)
        count += 1
    # Once the block of the first row's last key is done, every row has a maximum.
    diagonal = gl.minimum(gl.maximum((first + band.high) // C.block_n, begin), own_end - 1)
    if careful:
        diagonal = begin
    clear_begin = gl.minimum(gl.maximum(clear_begin, begin), diagonal)

    scores = new_accumulator(C.rows, C.block_n)
    by_row: gl.constexpr = gl.SliceLayout(1, scores.type.layout)
    query = (q, first + gl.arange(0, C.rows, by_row), band, scale)
    m, l = gl.full([C.rows], NO_MAXIMUM, gl.float32, by_row), _quad_sums(scores)
    scores = warpgroup_mma(q, take(rings.k, count).permute((1, 0)), scores, use_acc=False)
    release(rings.k, count)
    p, m, l, _ = _softmax(scores, m, l, query, own_end - 1, C.masked, False, C)

    state = (count, pack(p, q.dtype), new_accumulator(C.rows, C.dim), m, l)
    state = _sweep(state, query, rings, own_end - 1, diagonal, C.masked, False, C)
    state = _sweep(state, query, rings, diagonal, clear_begin, False, C.freeze_maximum, C)
    if C.windowed:
        state = _sweep(state, query, rings, clear_begin, begin, True, C.freeze_maximum, C)
    return state
