"""Adds an accumulator into global memory through TMA, while its warps go on with their work.

Gluon has no such copy in triton 3.6, so this is PTX. Each warp stages its own 16 rows in shared
memory and sends them by itself. They stay in the order of its registers, in global memory too.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.hopper.fragments import agreed

WARP_ROWS = gl.constexpr(16)
WARP_BYTES = gl.constexpr(4096)  # for up to 64 columns
GROUP_BYTES = gl.constexpr(4 * WARP_BYTES)


@gluon.jit
def declare_stage() -> None:
    """Once, at the top of the kernel. It has room for two warp groups."""
    code: gl.constexpr = f".shared .align 1024 .b8 stage[{2 * GROUP_BYTES}];"
    gl.inline_asm_elementwise(code, "=r", [], gl.int32, False, 1)


@gluon.jit
def _stage_of(MEMBER: gl.constexpr) -> gl.tensor:
    start = gl.inline_asm_elementwise("mov.u32 $0, stage;", "=r", [], gl.int32, True, 1)
    return start + MEMBER * GROUP_BYTES


@gluon.jit
def await_stage() -> None:
    """Until what the warp last sent has been read. Its block must not end before that."""
    code: gl.constexpr = "cp.async.bulk.wait_group.read 0; bar.warp.sync -1;"
    gl.inline_asm_elementwise(code, "=r,~{memory}", [], gl.int32, False, 1)


@gluon.jit
def stage(values: gl.tensor, MEMBER: gl.constexpr) -> None:
    rows = gl.arange(0, values.shape[0], gl.SliceLayout(1, values.type.layout))[:, None]
    columns = gl.arange(0, values.shape[1], gl.SliceLayout(0, values.type.layout))[None, :]
    lanes = rows % 8 * 4 + columns % 8 // 2
    offsets = rows // WARP_ROWS * WARP_BYTES + columns // 8 * 512 + lanes * 16
    await_stage()
    code: gl.constexpr = "st.shared.v4.f32 [$4], {$8, $9, $10, $11};"
    operands: gl.constexpr = "=r,=r,=r,=r,r,r,r,r,f,f,f,f"
    addresses = _stage_of(MEMBER) + offsets
    gl.inline_asm_elementwise(code, operands, [addresses, values], gl.int32, False, 4)


@gluon.jit
def add_staged(
    start: gl.tensor, COLUMNS: gl.constexpr, WIDTH: gl.constexpr, MEMBER: gl.constexpr
) -> None:
    """Into rows of WIDTH columns. A fence must come between `stage` and this."""
    warp = agreed(gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])) // 32)
    code: gl.constexpr = (
        "{ .reg .pred one; elect.sync _|one, -1;"
        "@one cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$1], [$2], $3;"
        "cp.async.bulk.commit_group; }"
    )
    target = (start + warp * WARP_ROWS * WIDTH).to(gl.int64)
    operands = [target, _stage_of(MEMBER) + warp * WARP_BYTES, 4 * WARP_ROWS * COLUMNS]
    gl.inline_asm_elementwise(code, "=r,l,r,r,~{memory}", operands, gl.int32, False, 1)


@triton.jit
def in_row_order(sums: tl.tensor) -> tl.tensor:
    """`sums` has a row for each warp's values."""
    warps: tl.constexpr = sums.shape[0]
    columns: tl.constexpr = sums.shape[1] // WARP_ROWS
    sums = sums.reshape(warps, columns // 8, 8, 4, 2, 2).permute(0, 4, 2, 1, 3, 5)
    return sums.reshape(warps * WARP_ROWS, columns)
