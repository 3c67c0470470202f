"""Decides for which blocks a warp group guesses the shift, from how often it has missed.

A miss costs about a block's time, and finding every maximum about a sixth of it. Branches in the
loop would cost half that sixth, so the two ways have a loop each, and the choice is made outside.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.softmax import NO_MAXIMUM
from attnkernels.hopper.fragments import uniform
from attnkernels.hopper.lazy_shift import ceiling, start

MISS = gl.constexpr(6)  # added to the debt, from which each block takes 1
DEBT_TO_STOP, MOST_DEBT = gl.constexpr(8), gl.constexpr(64)
IN_LAST_BLOCK = gl.constexpr(1 << 20)  # a miss there counts as this many, to be told apart


class Record(NamedTuple):
    debt: Any
    has_sink: Any  # 1 after a miss in a tile's last block, which holds the first keys
    span: Any  # the most blocks before the next review


@gluon.jit
def new_record() -> Record:
    return Record(gl.to_tensor(0), gl.to_tensor(0), gl.to_tensor(2))


@gluon.jit
def count_guesses(record: Record, blocks: gl.tensor, left: gl.tensor) -> gl.tensor:
    """For how many of the next blocks to guess, of those that are left in the tile."""
    return gl.where(record.debt > DEBT_TO_STOP, 0, gl.minimum(blocks, left - record.has_sink))


@gluon.jit
def count_misses(
    misses: gl.tensor, old: gl.tensor, m: gl.tensor, is_last: gl.tensor, dtype: gl.constexpr
) -> gl.tuple:
    """For each row: the count, and the shift that a guess would use next."""
    is_far = m - old > ceiling(dtype) - start(dtype) - 2  # a sum overflows before its terms do
    misses += gl.where(is_far & (old > NO_MAXIMUM), gl.where(is_last, IN_LAST_BLOCK, 1), 0)
    return misses, gl.where(is_far, m, old)


@gluon.jit
def review(record: Record, misses: gl.tensor, blocks: gl.tensor) -> Record:
    """After this many blocks. Reviews are frequent only at first, as they hold up the warps."""
    total = uniform(gl.sum(misses, 0))
    debt = record.debt + MISS * gl.minimum(total % IN_LAST_BLOCK, blocks) - blocks
    has_sink = record.has_sink | (total >= IN_LAST_BLOCK).to(gl.int32)
    span = gl.minimum(record.span + 3 * blocks, 1024)
    return Record(gl.minimum(gl.maximum(debt, 0), MOST_DEBT), has_sink, span)
