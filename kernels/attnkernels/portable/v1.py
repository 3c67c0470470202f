"""Algorithm 1 of the FlashAttention paper (Dao et al., 2022), in the paper's own names.

A block of K and V stays on chip while all of Q passes it. So O, l and m must live in HBM, and
cross it twice for each block of keys: the N²d²/M of the paper. `flash_attention` swaps the loops.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import band_of, column_blocks, reach_of, visible
from attnkernels.common.blocks import Matrices, load_block, store_block
from attnkernels.common.softmax import NO_MAXIMUM, reciprocal
from attnkernels.compat import INTERPRETED
from attnkernels.hardware import hardware_of
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.problem import DTYPES, Problem, check_limits, describe

SMALLEST_BLOCK = 16  # for tensor cores


@triton.jit(do_not_specialize=(*SIZES, "steps"))
def algorithm_1(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    o: Matrices,
    sums: tl.tensor,
    maxima: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    steps: tl.tensor,
    scale: tl.tensor,
    B_R: tl.constexpr,
    B_C: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """One program does one head."""
    band, by_keys = band_of(rows, columns, behind, ahead), band_of(columns, rows, ahead, behind)
    batch, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    sums += tl.program_id(0).to(tl.int64) * rows
    maxima += tl.program_id(0).to(tl.int64) * rows

    for j in range(0, steps * B_C, B_C):
        k_j = load_block(k, batch, head // group, j, columns, B_C, DIM)
        v_j = load_block(v, batch, head // group, j, columns, B_C, DIM)
        begin, _, _, end = column_blocks(by_keys, j, j + B_C - 1, B_R)  # the queries that see them
        for i in range(begin * B_R, end * B_R, B_R):
            queries = i + tl.arange(0, B_R)
            q_i = load_block(q, batch, head, i, rows, B_R, DIM)
            o_i = load_block(o, batch, head, i, rows, B_R, DIM)
            l_i = tl.load(sums + queries, queries < rows, other=0.0)
            m_i = tl.load(maxima + queries, queries < rows, other=0.0)

            # This block's softmax, as if there were no other.
            s_ij = tl.dot(q_i, k_j.T, input_precision="ieee") * scale
            s_ij = tl.where(visible(band, queries, j, tl.arange(0, B_C)), s_ij, -float("inf"))
            m_ij = tl.maximum(tl.max(s_ij, 1), NO_MAXIMUM)
            p_ij = tl.exp(s_ij - m_ij[:, None])
            l_ij = tl.sum(p_ij, 1)
            pv_ij = tl.dot(p_ij.to(v_j.dtype), v_j, input_precision="ieee")

            # Merged with all before it: both are carried over to the larger maximum.
            m_new = tl.maximum(m_i, m_ij)
            old, new = tl.exp(m_i - m_new), tl.exp(m_ij - m_new)
            l_new = old * l_i + new * l_ij
            o_new = (old * l_i)[:, None] * o_i + new[:, None] * pv_ij
            o_new *= reciprocal(l_new)[:, None]

            tl.debug_barrier()  # every warp has read what is about to be overwritten
            store_block(o, batch, head, i, rows, o_new, DIM)
            tl.store(sums + queries, l_new, queries < rows)
            tl.store(maxima + queries, m_new, queries < rows)
        tl.debug_barrier()  # and has written what the next step reads


class State(NamedTuple):
    """In fp32, as O would otherwise be rounded once for each block of keys."""

    o: Tensor
    l: Tensor
    m: Tensor


def block_sizes(problem: Problem, sram_bytes: float) -> tuple[int, int]:
    """B_r = min(B_c, d) and B_c = ⌈M / 4d⌉, which is rounded down to a power of two."""
    elements = int(sram_bytes) // problem.dtype.itemsize
    fitting = max(triton.cdiv(elements, 4 * problem.padded_dim), SMALLEST_BLOCK)
    all_keys = max(triton.next_power_of_2(problem.kv_len), SMALLEST_BLOCK)
    b_c = min(1 << (fitting.bit_length() - 1), all_keys)
    return min(b_c, problem.padded_dim), b_c


def run_steps(
    problem: Problem, q: Tensor, k: Tensor, v: Tensor, blocks: tuple[int, int], steps: int
) -> State:
    """The state after so many steps of the outer loop."""
    state = State(
        o=torch.zeros_like(q, dtype=torch.float32),
        l=q.new_zeros(q.shape[:-1], dtype=torch.float32),
        m=q.new_full(q.shape[:-1], NO_MAXIMUM.value, dtype=torch.float32),
    )
    if not (q.numel() and steps):
        return state
    launch = Launch(
        algorithm_1,
        [strided] * 4 + [pointer] * 2,
        problem.heads,
        problem.group,
        problem.q_len,
        problem.kv_len,
        *reach_of(problem),
        steps,
        problem.scale,
        *blocks,
        problem.head_dim,
        num_warps=8 if blocks[0] * blocks[1] > 64 * 128 or q.element_size() == 4 else 4,
        num_stages=1,  # prefetching would take SRAM beyond the budget
    ).reporting(sums="o", resident="keys", block_m=blocks[1], block_n=blocks[0])
    with torch.cuda.device_of(q):
        launch(problem.batch * problem.heads, (q, k, v, state.o, state.l, state.m))
    return state


class _ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(
        q: Tensor, k: Tensor, v: Tensor, problem: Problem, blocks: tuple[int, int]
    ) -> Tensor:
        if INTERPRETED and q.dtype == torch.bfloat16:  # the interpreter's bf16 is silently wrong
            q, k, v = q.float(), k.float(), v.float()
        steps = triton.cdiv(problem.kv_len, blocks[1])
        return run_steps(problem, q, k, v, blocks, steps).o.to(problem.dtype)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        """With this, torch.func gets as far as the refusals below."""

    @staticmethod
    def vmap(info: Any, dims: Any, *inputs: Any) -> Any:
        raise NotImplementedError("flash_attention_v1 does not support vmap: use flash_attention")

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Any:
        raise NotImplementedError("flash_attention_v1 has no forward-mode derivative")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise NotImplementedError("flash_attention_v1 has no backward pass: use flash_attention")


def flash_attention_v1(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    sram_kb: float | None = None,
) -> Tensor:
    """Attention by the original tiled algorithm: for study, and forward only.

    `sram_kb` is the budget M that sets the block sizes, in KiB. By default it is all the shared
    memory that the card gives a block. The other arguments are as for `flash_attention`.
    """
    problem = describe(q, k, v, causal=causal, scale=scale, window=None)
    check_limits(problem)
    if k.dtype not in DTYPES:
        raise TypeError(f"k must be float16, bfloat16 or float32, not {k.dtype}")
    if problem.value_dim != problem.head_dim:
        raise ValueError(f"v has a head size of {problem.value_dim}, but k of {problem.head_dim}")
    if sram_kb is not None and not (type(sram_kb) in (int, float) and 0 < sram_kb < math.inf):
        raise ValueError(f"sram_kb must be a positive number, not {sram_kb!r}")
    available = hardware_of(q.device).shared_bytes
    blocks = block_sizes(problem, available if sram_kb is None else sram_kb * 1024)
    needed = 4 * blocks[1] * problem.row_bytes
    if needed > available and not INTERPRETED:
        raise NotImplementedError(
            f"sram_kb={sram_kb} is more than the {available // 1024} KiB that this GPU has"
        )
    out: Tensor = _ForwardOnly.apply(q, k, v, problem, blocks)
    return out
