"""The softmax of one block, which keeps each row's shift for as long as it can.

Any shift gives the same softmax while the weights stay in their dtype's range. So a warp takes the
weights with its old shift, which needs no maximum and no rescaling, and looks at their sums. If one
is too large, it has missed, and takes them again from the scores with a new shift.

A miss is dear. So a warp that misses often turns wary: it looks at the scores first, which costs
half of what their maximum does. So does one that has met an attention sink, in the first block.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.softmax import raise_shift, weigh
from attnkernels.hopper.fragments import pack

# A new shift adds this to a warp's debt, and any other block takes 1 away. It is high because one
# warp's miss holds up all the others.
PENALTY = gl.constexpr(128)


class Record(NamedTuple):
    """Of one warp's new shifts."""

    debt: Any
    has_sink: Any


class Weights(NamedTuple):
    packed: Any
    sums: Any  # each thread's own, to be added up after the last block
    m: Any
    carry: Any  # takes earlier sums over to m
    is_shifted: Any


@gluon.constexpr_function
def _headroom(dtype: gl.dtype) -> float:
    """The largest exponent of a weight. With bf16 that leaves 2^48 of fp32's range for V."""
    return 60.0 if dtype == gl.bfloat16 else 15.9 if dtype == gl.float16 else 8.8


@gluon.constexpr_function
def _boost(dtype: gl.dtype) -> float:
    """The exponent of the largest weight after a new shift. FP8 has little range below 1."""
    return 6.0 if dtype == gl.float8e4nv else 0.0


@gluon.jit
def _weigh(scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr) -> gl.tuple:
    p = weigh(scores, m, factor)
    # A row's four threads are on axis 3, so the other axes are reduced with no shuffle.
    fours = gl.sum(gl.sum(p.reshape([p.shape[0], p.shape[1] // 16, 2, 4, 2]), 4), 2)
    return pack(p, dtype), gl.sum(fours, 1)


@gluon.jit
def weigh_anew(scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr) -> gl.tuple:
    """Gives the packed weights, their sums, the new shift, and the carry."""
    m, carry = raise_shift(scores, m, factor, _boost(dtype))
    packed, sums = _weigh(scores, m, factor, dtype)
    return packed, sums, m, carry


@gluon.jit
def weigh_lazily(
    scores: gl.tensor,
    m: gl.tensor,
    factor: gl.tensor,
    record: Record,
    block: gl.tensor,
    dtype: gl.constexpr,
    ALWAYS_WARY: gl.constexpr,
) -> Weights:
    carry, is_shifted = gl.zeros_like(m) + 1, gl.to_tensor(False)
    if ALWAYS_WARY or record.debt > PENALTY or (block == 0 and record.has_sink):
        is_shifted = _would_overflow(scores, m, factor, dtype)
        if is_shifted:
            m, carry = raise_shift(scores, m, factor, _boost(dtype))
    packed, sums = _weigh(scores, m, factor, dtype)
    if not ALWAYS_WARY:
        if _has_overflowed(sums, dtype):
            packed, sums, m, more = weigh_anew(scores, m, factor, dtype)
            carry, is_shifted = carry * more, gl.to_tensor(True)
    return Weights(packed, sums, m, carry, is_shifted)


@gluon.jit
def note(record: Record, is_shifted: gl.tensor, block: gl.tensor) -> Record:
    debt, has_sink = record
    if block == 0:
        has_sink = is_shifted
    else:
        raised = gl.minimum(debt + PENALTY, 3 * PENALTY)
        debt = gl.where(is_shifted, raised, gl.maximum(debt - 1, 0))
    return Record(debt, has_sink)


@gluon.jit
def _has_overflowed(sums: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    _open_vote()
    compare: gl.constexpr = "setp.gtu.or.f32 above, $1, $2, above;"
    gl.inline_asm_elementwise(
        compare, "=r,f,f", [sums, 2.0 ** _headroom(dtype)], gl.int32, False, 1
    )
    return _close_vote()


@gluon.jit
def _would_overflow(
    scores: gl.tensor, m: gl.tensor, factor: gl.tensor, dtype: gl.constexpr
) -> gl.tensor:
    """Takes the scores below 0 for 0, so it may say yes for nothing."""
    count: gl.constexpr = min(scores.shape[1] // 2, 32)
    limit = m + _headroom(dtype)
    _open_vote()
    gl.inline_asm_elementwise(
        _compare_rows(count),
        _registers(count),
        [scores, limit[:, None], factor],
        gl.int32,
        False,
        count,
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
def _registers(count: int) -> str:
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
