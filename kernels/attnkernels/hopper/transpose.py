"""V as the FP8 tensor cores need it: transposed, and in the order in which a thread holds P."""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.blocks import Matrices, load_block, padded
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.problem import Problem, cdiv
from attnkernels.replay import scratch_on

KEYS = tl.constexpr(128)


@triton.jit(do_not_specialize=SIZES)
def hopper_transpose_v(
    v: Matrices, transposed: tl.tensor, columns: tl.tensor, heads: tl.tensor, DIM: tl.constexpr
) -> None:
    blocks = tl.cdiv(columns, KEYS)
    flat_head, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * KEYS
    block = load_block(v, flat_head // heads, flat_head % heads, first, columns, KEYS, DIM)
    width: tl.constexpr = padded(DIM)
    block = block.reshape(KEYS // 16, 2, 4, 2, width).permute(4, 0, 2, 1, 3).reshape(width, KEYS)
    dims = tl.arange(0, width)[:, None]
    starts = transposed + (flat_head.to(tl.int64) * DIM + dims) * (blocks * KEYS) + first
    tl.store(starts + tl.arange(0, KEYS)[None, :], block, dims < DIM)


def plan_transpose(problem: Problem) -> Callable[[Tensor], Tensor]:
    launch = Launch(hopper_transpose_v, (strided, pointer), problem.kv_heads, problem.value_dim)
    new_scratch = scratch_on(problem.device)

    def run(v: Tensor) -> Tensor:
        batch, heads, keys, dim = v.shape
        blocks = cdiv(keys, KEYS.value)
        transposed = new_scratch(batch * heads * dim * blocks * KEYS.value, v.dtype)
        transposed = transposed.view(batch, heads, dim, -1)
        launch(batch * heads * blocks, (v, transposed), keys)
        return transposed

    return run
