"""The softmax of one block, with each row's maximum as its shift, or lazily with an older one.

Any shift gives the same softmax until the weights are rounded. Under the maximum a row's largest
weight is a power of two, and is not rounded at all. That matters if it has a large share of the
row's sum. So only a warp group whose first block is flat keeps its shifts, and saves finding the
maxima and rescaling. If a weight then stands out after all, its warp has missed, and takes the
block's weights again under the maxima.

Nothing passes from one tile to the next, so a request's bits depend on no other request's values.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.softmax import COARSE, NO_MAXIMUM, shift_for
from attnkernels.hopper.fragments import pack, per_row, scale_rows

# The largest weight's mean share of a flat block's sum, times the root of the block's keys. N(0,1)
# scores have about 0.8. Up to here, a lazy shift adds less than 8% to the error.
FLAT = gl.constexpr(1.05)


@gluon.constexpr_function
def boost(dtype: gl.dtype) -> float:
    """The exponent of the largest weight. In bf16 no lazy one then exceeds 1, whatever V holds."""
    return -5.0 if dtype == gl.bfloat16 else 0.0 if dtype == gl.float16 else 6.0


@gluon.constexpr_function
def _ceiling(dtype: gl.dtype) -> float:
    """Of a thread's sum of lazy weights. With FP8, of each four: that type's largest value."""
    return 448.0 if dtype == gl.float8e4nv else 2.0 ** (boost(dtype) + 5)


@gluon.jit
def _in_fours(p: gl.tensor) -> gl.tensor:
    """A row's four threads are on the last axis, so the other is reduced with no shuffle."""
    return gl.sum(gl.sum(p.reshape([p.shape[0], p.shape[1] // 16, 2, 4, 2]), 4), 2)


@gluon.jit
def _is_coarse(m: gl.tensor) -> gl.tensor:
    return (gl.abs(m) >= COARSE) & (m > NO_MAXIMUM)


@gluon.jit
def level_scores(scores: gl.tensor, shift: gl.tuple, factor: gl.tensor) -> gl.tuple:
    """Gives the scores with what to take from their exponents, and then what `raise_shift` does.

    All rows have one factor here, which is faster. A row with a coarse shift has its top score
    taken off instead, as that rounds nothing. The branch also keeps ptxas from waiting for P·V
    before the maxima.
    """
    top = gl.maximum(shift[1], gl.max(scores, 1))
    m = gl.fma(top, factor, 0.0)  # a product might be fused with what follows, and not be rounded
    taken, carry = m, gl.exp2(shift[0] - m)  # after the branch, the carry would come too late
    if _any_in_warp(gl.abs(m), COARSE - 1):
        m = shift_for(top, factor)[0]
        carry = gl.exp2(shift[0] - m)
        scores -= gl.where(_is_coarse(m), top, 0.0)[:, None]
        taken = gl.where(_is_coarse(m), 0.0, m)
    return (scores, taken), (m, top), carry


@gluon.jit
def _weigh(scores: gl.tensor, factor: gl.tensor, offsets: gl.tensor) -> gl.tensor:
    return gl.exp2(gl.fma(scores, factor, offsets[:, None]))


@gluon.jit
def weights_and_sums(level: gl.tuple, factor: gl.tensor, dtype: gl.constexpr) -> gl.tuple:
    """`level` is from `level_scores`. The sums are each thread's own."""
    p = _weigh(level[0], factor, boost(dtype) - level[1])
    return p, gl.sum(_in_fours(p), 1)


@gluon.jit
def held_shift(shift: gl.tuple, dtype: gl.constexpr) -> gl.tuple:
    """For guesses: the exponents' offset, and the top score. A coarse row always misses."""
    return gl.where(_is_coarse(shift[0]), float("inf"), boost(dtype) - shift[0]), shift[1]


@gluon.jit
def is_flat(sums: gl.tensor, KEYS: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    """Of a first block, for the whole warp group. The rows of zeros that pad a tile have no say."""
    total = gl.sum(sums, 1) * 2.0 ** -boost(dtype)
    excess = gl.where(total < KEYS, 1 / total - FLAT / KEYS**0.5, 0.0)
    return _any_in_warp(-gl.sum(excess, 0), 0.0)  # only so does ptxas know that all lanes agree


@gluon.jit
def guess_weights(
    scores: gl.tensor, held: gl.tuple, factor: gl.tensor, dtype: gl.constexpr
) -> gl.tuple:
    """With the old shift: packed, each thread's sums, and whether the warp has missed."""
    p = _weigh(scores, factor, held[0])
    packed = pack(p, dtype)  # after the sums, triton 3.9 would keep all of p, and spill
    fours = _in_fours(p)
    sums = gl.sum(fours, 1)
    bound = gl.max(fours, 1) if dtype == gl.float8e4nv else sums
    return packed, sums, _any_in_warp(bound, _ceiling(dtype))


@gluon.jit
def settle_weights(
    guess: gl.tuple, scores: gl.tensor, factor: gl.tensor, state: gl.tuple, dtype: gl.constexpr
) -> gl.tuple:
    """`state` is acc, the held shift and l. Gives the packed weights, and the next state."""
    packed, sums, missed = guess
    acc, held, l = state
    if missed:
        level, shift, carry = level_scores(scores, shift_for(held[1], factor), factor)
        p, sums = weights_and_sums(level, factor, dtype)
        packed, held = pack(p, dtype), held_shift(shift, dtype)
        acc, l = scale_rows(acc, carry), l * per_row(carry, l)
    return packed, acc, held, l + sums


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
