"""How a block's warps agree, after their last tile, on whether a frozen maximum overflowed."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from attnkernels.common.softmax import LARGEST_SUM
from attnkernels.compat import barrier
from attnkernels.hopper.ring import new_barriers


class Verdict(NamedTuple):
    flags: Any  # one for each warp group
    reported: Any


@gluon.jit
def new_verdict(GROUPS: gl.constexpr) -> Verdict:
    flags = gl.allocate_shared_memory(gl.int32, [GROUPS, 1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    return Verdict(flags, new_barriers(1, GROUPS))


@gluon.jit
def report(verdict: Verdict, all_sums: gl.tensor, MEMBER: gl.constexpr) -> None:
    flags, reported = verdict
    overflowed = gl.max(gl.where(all_sums < LARGEST_SUM, 0, 1), 0)
    flags.index(MEMBER).store(gl.full([1], overflowed, gl.int32, _scalar_layout(gl.num_warps())))
    barrier()
    mbarrier.arrive(reported.index(0))


@gluon.jit
def any_overflowed(verdict: Verdict, GROUPS: gl.constexpr) -> gl.tensor:
    """1 if any warp group of this block met a sum that was too large, else 0."""
    flags, reported = verdict
    mbarrier.wait(reported.index(0), 0)
    overflowed = 0
    for member in gl.static_range(GROUPS):
        overflowed |= gl.max(flags.index(member).load(_scalar_layout(gl.num_warps())), 0)
    return overflowed


@gluon.constexpr_function
def _scalar_layout(warps: int) -> Any:
    return gl.BlockedLayout([1], [32], [warps], [0])
