"""The softmax of one block, which keeps each row's shift for as long as it can.

Any shift gives the same softmax while the weights stay in their dtype's range. So a warp first
takes the weights with its old shift, which needs no maximum and no rescaling, and looks at their
sums. If one is too large, it has missed, and takes them again from the scores with a new shift.

A miss costs more than finding the maximum at once, so a warp that misses often stops trying.
Scores that a softcap keeps within the range are BOUNDED, and need no shift at all.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.softmax import raise_shift, weigh
from attnkernels.hopper.fragments import pack, per_row

WIDEST_UNSHIFTED = 75  # exponents of bf16 weights, either way: V keeps 2^±32 of fp32's range


class Guess(NamedTuple):
    packed: Any
    sums: Any
    missed: Any
    is_skipped: Any


@gluon.constexpr_function
def _ceiling(dtype: gl.dtype) -> float:
    """The largest exponent of a weight. With bf16 that leaves 2^48 of fp32's range for V."""
    return 60.0 if dtype == gl.bfloat16 else 15.9 if dtype == gl.float16 else 8.8


@gluon.constexpr_function
def _start(dtype: gl.dtype) -> float:
    """The exponent of the largest weight after a new shift: as low as the range below allows.

    With bf16, a carry under 2^-126 becomes 0, and the sums that it drops must not count.
    """
    return -36.0 if dtype == gl.bfloat16 else 0.0 if dtype == gl.float16 else 6.0


@gluon.constexpr_function
def _penalty(dtype: gl.dtype) -> int:
    """What a miss adds to a warp's debt. Any other block takes 1 away.

    One warp's miss holds up all the others, so this is high. But with FP8 any data miss at times.
    """
    return 6 if dtype == gl.float8e4nv else 128


@gluon.constexpr_function
def _near_miss(dtype: gl.dtype) -> float:
    """A warp that has stopped trying counts a shift that rises by this much as a miss."""
    return 2.8 if dtype == gl.float8e4nv else 64.0 if dtype == gl.bfloat16 else 4.0


@gluon.jit
def _weights(scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr) -> gl.tuple:
    """Packed; each thread's sums of them, which are added up after the last block; and a bound."""
    p = weigh(scores, m, factor)
    packed = pack(p, dtype)  # after the sums, triton 3.9 would keep all of p, and spill
    # A row's four threads are on axis 3, so the other axes are reduced with no shuffle.
    fours = gl.sum(gl.sum(p.reshape([p.shape[0], p.shape[1] // 16, 2, 4, 2]), 4), 2)
    sums = gl.sum(fours, 1)
    # A whole sum may be beyond FP8's range.
    return packed, sums, gl.max(fours, 1) if dtype == gl.float8e4nv else sums


@gluon.jit
def exact_shift(
    scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr
) -> gl.tensor:
    return raise_shift(scores, m, factor, _start(dtype))[0]


@gluon.jit
def first_weights(
    scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr, BOUNDED: gl.constexpr
) -> gl.tuple:
    """Gives the packed weights, their sums and the shift."""
    m = gl.zeros_like(m) if BOUNDED else exact_shift(scores, m, factor, dtype)
    packed, sums, _ = _weights(scores, m, factor, dtype)
    return packed, sums, m


@gluon.jit
def has_stopped_trying(debt: gl.tensor, dtype: gl.constexpr, BOUNDED: gl.constexpr) -> gl.tensor:
    return False if BOUNDED else debt > _penalty(dtype)


@gluon.jit
def guess_weights(
    scores: gl.tensor,
    factor: gl.tensor,
    state: gl.tuple,
    is_skipped: gl.tensor,
    dtype: gl.constexpr,
    BOUNDED: gl.constexpr,
) -> Guess:
    """With the old shift. `state` is the last block's packed weights, m and l."""
    packed, m, l = state
    if is_skipped:
        packed, sums, missed = unset(packed), unset(l), False
    else:
        packed, sums, bound = _weights(scores, m, factor, dtype)
        missed = False if BOUNDED else _any_in_warp(bound, 2.0 ** _ceiling(dtype))
    return Guess(packed, sums, missed, is_skipped)


@gluon.jit
def settle_weights(
    guess: Guess,
    scores: gl.tensor,
    shift: gl.tensor,
    factor: gl.tensor,
    state: gl.tuple,
    debt: gl.tensor,
    dtype: gl.constexpr,
    EARLY: gl.constexpr,
) -> gl.tuple:
    """`state` is acc, m and l. Gives the packed weights, and it and the debt after this block.

    With EARLY, `shift` is already the exact one if the guess was skipped.
    """
    packed, sums, missed, is_skipped = guess
    acc, m, l = state
    if is_skipped or missed:
        if not EARLY or missed:
            shift = exact_shift(scores, m, factor, dtype)
        packed, sums, _ = _weights(scores, shift, factor, dtype)
        missed |= _any_in_warp(shift - m, _near_miss(dtype))
        debt = gl.minimum(debt + gl.where(missed, _penalty(dtype), 0), 3 * _penalty(dtype))
        carry = gl.exp2(m - shift)
        acc, m, l = [part * per_row(carry, part) for part in acc], shift, l * per_row(carry, l)
    return packed, (acc, m, l + sums), gl.maximum(debt - 1, 0)


@gluon.jit
def unset(like: gl.tensor) -> gl.tensor:
    """Registers with any value, which cost no instruction."""
    return gl.inline_asm_elementwise("", "=r,r", [gl.zeros_like(like)], like.dtype, False, 1)


@gluon.jit
def declare_vote() -> None:
    """Once, at the top of the kernel."""
    gl.inline_asm_elementwise(".reg .pred above;", "=r", [], gl.int32, False, 1)


@gluon.jit
def _any_in_warp(values: gl.tensor, LIMIT: gl.constexpr) -> gl.tensor:
    """Triton makes a scalar only from all the warps, so this goes by a register of our own."""
    gl.inline_asm_elementwise("setp.ne.u32 above, 0, 0;", "=r", [], gl.int32, False, 1)
    compare: gl.constexpr = "setp.gtu.or.f32 above, $1, $2, above;"
    gl.inline_asm_elementwise(compare, "=r,f,f", [values, LIMIT], gl.int32, False, 1)
    vote: gl.constexpr = "vote.sync.any.pred above, above, -1; selp.b32 $0, 1, 0, above;"
    return gl.inline_asm_elementwise(vote, "=r", [], gl.int32, False, 1) != 0
