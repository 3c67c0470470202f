"""One warp group's queries against their keys, from the last key to the first."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma_wait

from attnkernels.common.softmax import NO_MAXIMUM
from attnkernels.hopper.forward_loop import (
    Rings,
    State,
    masked_scores,
    new_query,
    start_values,
    sweep,
)
from attnkernels.hopper.fragments import (
    await_sums,
    new_sums,
    start_products,
)
from attnkernels.hopper.lazy_shift import new_shift, weigh_as_before
from attnkernels.hopper.misses import Record, count_guesses, review
from attnkernels.hopper.ring import release, take
from attnkernels.hopper.turns import await_turn, pass_turn


@gluon.jit
def skip(
    count: gl.tensor, rings: Rings, blocks: gl.tensor, MEMBER: gl.constexpr, C: gl.constexpr
) -> gl.tensor:
    """Lets blocks pass that only other warp groups see."""
    for _skipped in range(blocks):
        await_turn(MEMBER, C)
        pass_turn(MEMBER, C)
        take(rings.k, count)
        release(rings.k, count)
        take(rings.v, count)
        release(rings.v, count)
        count += 1
    return count


@gluon.jit
def attend(
    counts: gl.tuple,
    record: Record,
    rings: Rings,
    blocks: gl.tuple,
    first: gl.tensor,
    scaling: gl.tuple,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """The queries from `first` against the tile's key blocks.

    Gives the count of K's ring, the record, and acc, m and l.
    """
    count, q_count = counts
    band, begin, end = blocks
    dtype: gl.constexpr = rings.k.slots[0].dtype
    query = new_query(band, first, scaling, C)
    top = gl.minimum(gl.maximum(query.end, begin + 1), end) - 1
    count = skip(count, rings, end - 1 - top, MEMBER, C)

    # Q stays in shared memory. In registers it is 3% faster, but for some tile shapes
    # ptxas 12.8 overwrites an operand that a later turn of the loop still needs.
    q, k = take(rings.q, q_count), take(rings.k, count)
    await_turn(MEMBER, C)
    products_job = start_products(q, k)
    pass_turn(MEMBER, C)
    products = warpgroup_mma_wait(0, deps=[products_job])
    release(rings.k, count)
    scores = masked_scores(products, query, scaling[1], top, C)
    m = gl.full([C.rows], 0, gl.float32, query.rows.type.layout)
    if C.shift != "none":
        m, _ = new_shift(scores, m + NO_MAXIMUM, query.factor, dtype)
    packed, l = weigh_as_before(scores, m, query.factor, dtype)
    acc = new_sums(C.rows, C.value_dim, C.value_rest, dtype.primitive_bitwidth)
    state = State(count, packed, acc, m, l, gl.zeros_like(query.rows))

    tile, left = (rings, q, query, scaling[1], begin), top - begin
    if C.shift == "guess":
        span = gl.to_tensor(0)
        while left > 0:
            span = gl.minimum(left, record.span)
            guesses = count_guesses(record, span, left)
            state = sweep(state, tile, begin + left - 1, guesses, "guess", MEMBER, C)
            left -= guesses
            state = sweep(state, tile, begin + left - 1, span - guesses, "exact", MEMBER, C)
            left -= span - guesses
            if left > 0:
                record = review(record, state.misses, span)
                state = State(state[0], state[1], state[2], state[3], state[4], state[5] * 0)
    else:
        state = sweep(state, tile, top - 1, left, C.shift, MEMBER, C)

    count, packed, acc, m, l, misses = state
    jobs = start_values(packed, take(rings.v, count), acc, C)
    release(rings.q, q_count)
    row_sums = gl.convert_layout(gl.sum(l, 1), m.type.layout)
    if C.shift == "guess":
        record = review(record, misses, span)
    elif C.shift == "none":
        m = gl.where(row_sums == 0, NO_MAXIMUM, m)
    acc = await_sums(jobs)
    release(rings.v, count)
    return count + 1, record, (acc, m, row_sums)
