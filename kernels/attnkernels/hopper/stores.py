"""Writes an accumulator's rows from registers to global memory."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.blocks import row_offsets
from attnkernels.hopper.fragments import per_row


@gluon.constexpr_function
def _in_runs(rows: int, columns: int, run: int) -> Any:
    """An accumulator's layout, but for `run` neighbouring columns in each thread, and not two."""
    powers = [1 << bit for bit in range(columns.bit_length() - 1)]
    lanes = [8, 4] if run == 4 else [8, 16]
    own = [[0, power] for power in powers if power not in lanes]
    return gl.DistributedLinearLayout(
        reg_bases=[*own, *([row, 0] for row in (8, 64, 128) if row < rows)],
        lane_bases=[*([0, power] for power in lanes), [1, 0], [2, 0], [4, 0]],
        warp_bases=[[16, 0], [32, 0]],
        block_bases=[],
        shape=[rows, columns],
    )


@gluon.jit
def row_starts(operand: gl.tuple, batch: gl.tensor, heads: gl.tensor, rows: gl.tensor) -> gl.tensor:
    """TMA takes the inputs, so their rows are aligned, and so are those of a tensor like them."""
    return operand[0] + (row_offsets(operand, batch, heads, rows) >> 3 << 3)


@gluon.jit
def store_sums(
    starts: gl.tensor,
    valid: gl.tensor,
    sums: gl.tuple,
    factors: gl.tensor,
    DIM: gl.constexpr,
    FIRST_COLUMN: gl.constexpr = 0,
) -> None:
    """Each row times its factor."""
    dtype: gl.constexpr = starts.dtype.element_ty
    for part in gl.static_range(len(sums)):
        values = (sums[part] * per_row(factors, sums[part])).to(dtype)
        if dtype != gl.float32:  # each step is one exchange between lanes
            values = gl.convert_layout(values, _in_runs(values.shape[0], values.shape[1], 4))
            if values.shape[1] >= 32:
                values = gl.convert_layout(values, _in_runs(values.shape[0], values.shape[1], 8))
        columns = gl.arange(0, values.shape[1], gl.SliceLayout(0, values.type.layout))[None, :]
        columns += FIRST_COLUMN + part * sums[0].shape[1]
        gl.store(
            per_row(starts, values) + columns, values, per_row(valid, values) & (columns < DIM)
        )
