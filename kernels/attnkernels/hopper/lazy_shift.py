"""The softmax of one block, which keeps each row's shift for as long as it can.

Any shift gives the same softmax while the weights stay in their dtype's range. So a warp may guess:
it takes the weights with its old shift, which needs no maximum and no rescaling, and looks at their
sums. If one is too large, it has missed, and takes them again with a new shift.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.softmax import raise_shift, weigh
from attnkernels.hopper.fragments import pack


@gluon.constexpr_function
def ceiling(dtype: gl.dtype) -> float:
    """The largest exponent of a weight. With bf16 that leaves 2^48 of fp32's range for V."""
    return 60.0 if dtype == gl.bfloat16 else 15.9 if dtype == gl.float16 else 8.8


@gluon.constexpr_function
def start(dtype: gl.dtype) -> float:
    """The exponent of the largest weight after a new shift: as low as the range below allows."""
    return -36.0 if dtype == gl.bfloat16 else 0.0 if dtype == gl.float16 else 6.0


@gluon.jit
def weigh_as_before(
    scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr
) -> gl.tuple:
    """Gives the packed weights, and each thread's sums of them, to be added up in the end."""
    p = weigh(scores, m, factor)
    # A row's four threads are on axis 3, so the other axes are reduced with no shuffle.
    fours = gl.sum(gl.sum(p.reshape([p.shape[0], p.shape[1] // 16, 2, 4, 2]), 4), 2)
    return pack(p, dtype), gl.sum(fours, 1)


@gluon.jit
def new_shift(scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr) -> gl.tuple:
    """Also gives what carries earlier sums over to it."""
    return raise_shift(scores, m, factor, start(dtype))


@gluon.jit
def has_overflowed(sums: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """In any row of this warp."""
    _open_vote()
    compare: gl.constexpr = "setp.gtu.or.f32 above, $1, $2, above;"
    gl.inline_asm_elementwise(compare, "=r,f,f", [sums, 2.0 ** ceiling(dtype)], gl.int32, False, 1)
    return _close_vote()


@gluon.jit
def would_overflow(
    scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr
) -> gl.tensor:
    """At half the cost of a maximum. It takes scores below 0 for 0, so may say yes for nothing."""
    count: gl.constexpr = min(scores.shape[1] // 2, 32)
    operands: gl.constexpr = _operands(count)
    limit = (m + ceiling(dtype))[:, None]
    _open_vote()
    gl.inline_asm_elementwise(
        _compare_rows(count), operands, [scores, limit, factor], gl.int32, False, count
    )
    return _close_vote()


@gluon.constexpr_function
def _compare_rows(count: int) -> str:
    """Floats above 0 sort as integers do, and one instruction finds the largest of three integers.

    A thread's registers hold two scores of one row, then two of another, and so on.
    """
    lines = ["{ .reg .b32 top;"]
    for row in (0, 2):
        lines += ["mov.b32 top, 0;"]
        lines += [f"max.s32 top, top, ${count + i};" for i in range(count) if i & 2 == row]
        lines += [f"mul.f32 top, top, ${3 * count};"]
        lines += [f"setp.gtu.or.f32 above, top, ${2 * count + row}, above;"]
    return "".join(lines) + "}"


@gluon.constexpr_function
def _operands(count: int) -> str:
    return ",".join(["=r"] * count + ["r"] * 3 * count)


@gluon.jit
def declare_vote() -> None:
    """Once, at the top of the kernel.

    Triton makes a scalar only from all the warps, so a warp votes by a register of our own.
    """
    gl.inline_asm_elementwise(".reg .pred above;", "=r", [], gl.int32, False, 1)


@gluon.jit
def _open_vote() -> None:
    gl.inline_asm_elementwise("setp.ne.u32 above, 0, 0;", "=r", [], gl.int32, False, 1)


@gluon.jit
def _close_vote() -> gl.tensor:
    vote: gl.constexpr = "vote.sync.any.pred above, above, -1; selp.b32 $0, 1, 0, above;"
    return gl.inline_asm_elementwise(vote, "=r", [], gl.int32, False, 1) != 0
