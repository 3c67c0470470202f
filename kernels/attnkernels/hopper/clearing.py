"""Clears dQ's sums while the launch that adds into them runs, and has DRAM to spare.

The sums of the first heads are cleared beforehand. A spare warp in each thread block then claims
and clears chunks of the others, in the order in which they are needed. A block that waits for a
head thus waits only for warps that already run, whichever blocks have started.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.row_statistics import BLOCK

RUN = gl.constexpr(128)  # the floats that a warp stores at once


@gluon.jit
def clear_sums(
    d_q_sums: gl.tensor, cleared: gl.tensor, jobs: gl.tensor, chunks: gl.tensor, C: gl.constexpr
) -> None:
    """`cleared` counts the chunks that are claimed, and then those of each job that are clear."""
    size: gl.constexpr = BLOCK * (C.dim + C.rest)
    # Enough to outweigh the atomics' round trips. A job's chunks come in fours.
    at_once: gl.constexpr = 4 if C.dim + C.rest <= 64 else 2
    offsets = gl.arange(0, RUN, gl.BlockedLayout([4], [32], [1], [0]))
    chunk = gl.atomic_add(cleared, at_once, sem="relaxed")
    while chunk < jobs * chunks:
        own = d_q_sums + chunk.to(gl.int64) * size + offsets
        for start in gl.static_range(0, at_once * size, RUN):
            gl.store(own + start, 0.0)
        _fence_for_tma()
        gl.atomic_add(cleared + 1 + chunk // chunks, at_once, sem="release")
        chunk = gl.atomic_add(cleared, at_once, sem="relaxed")


@gluon.jit
def await_cleared(cleared: gl.tensor, job: gl.tensor, chunks: gl.tensor) -> None:
    """A job is the query heads that one tile of keys meets."""
    code: gl.constexpr = (
        "{ .reg .pred is_short; again: ld.acquire.gpu.global.s32 $0, [$1];"
        "setp.lt.s32 is_short, $0, $2; @is_short bra.uni again; }"
    )
    operands = [(cleared + 1 + job).to(gl.int64), chunks]
    gl.inline_asm_elementwise(code, "=&r,l,r,~{memory}", operands, gl.int32, False, 1)


@gluon.jit
def _fence_for_tma() -> None:
    """The whole warp's stores come before the additions of whoever sees what it does next."""
    code: gl.constexpr = "fence.proxy.async.global; bar.warp.sync -1;"
    gl.inline_asm_elementwise(code, "=r,~{memory}", [], gl.int32, False, 1)
