"""If a group of heads was cut into shares, each has its own dK and dV. This adds them up."""

import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.blocks import Matrices, load_block, padded, store_block
from attnkernels.common.row_statistics import Backward
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import Operand
from attnkernels.problem import Extras, Gradients, Problem, Saved, cdiv
from attnkernels.replay import scratch_on

ROWS = tl.constexpr(16)


@triton.jit(do_not_specialize=(*SIZES, "shares"))
def sum_shares(
    d_ks: Matrices,
    d_vs: Matrices,
    d_k: Matrices,
    d_v: Matrices,
    rows: tl.tensor,
    heads: tl.tensor,
    shares: tl.tensor,
    DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
) -> None:
    blocks = tl.cdiv(rows, ROWS)
    flat_head, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * ROWS
    batch, head = flat_head // heads, flat_head % heads
    k_sums = tl.zeros([ROWS, padded(DIM)], tl.float32)
    v_sums = tl.zeros([ROWS, padded(VALUE_DIM)], tl.float32)
    for share in range(head * shares, (head + 1) * shares):
        k_sums += load_block(d_ks, batch, share, first, rows, ROWS, DIM)
        v_sums += load_block(d_vs, batch, share, first, rows, ROWS, VALUE_DIM)
    store_block(d_k, batch, head, first, rows, k_sums, DIM)
    store_block(d_v, batch, head, first, rows, v_sums, VALUE_DIM)


def in_shares(plan: Backward, problem: Problem, matrices: Operand, shares: int) -> Backward:
    sizes = problem.kv_heads, shares, problem.head_dim, problem.value_dim
    launch, new_scratch = Launch(sum_shares, [matrices] * 4, *sizes), scratch_on(problem.device)

    def with_room(whole: Tensor) -> Tensor:
        first, heads, *rest = whole.shape
        return new_scratch(whole.numel() * shares, whole.dtype).view(first, heads * shares, *rest)

    def run(saved: Saved, extras: Extras, gradients: Gradients) -> None:
        d_ks, d_vs = with_room(gradients.k), with_room(gradients.v)
        plan(saved, extras, gradients._replace(k=d_ks, v=d_vs))
        rows = len(d_ks) if problem.packed else d_ks.shape[2]
        programs = problem.batch * problem.kv_heads * cdiv(rows, ROWS.value)
        launch(programs, (d_ks, d_vs, gradients.k, gradients.v), rows)

    return run
