"""What the backward pass needs to know of each query's row of P.

With c the scale in base 2:  P = 2^(c·S - shift) · weight,  dS = P ∘ (dP - delta).
They are stored as (batch · heads, 3, length), the length padded to whole blocks. Padding, and
rows that see no key, have a shift of +inf, so their P is 0 with no mask.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import Band, band_of, column_blocks, visible
from attnkernels.common.softmax import LN_2, NO_MAXIMUM, reciprocal, weigh_masked
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.portable.blocks import Matrices, load_block, padded
from attnkernels.problem import Problem, Saved
from attnkernels.tiles import Tiles

SHIFT, DELTA, WEIGHT, PLANES = (tl.constexpr(index) for index in range(4))
ROW_MULTIPLE = 128
BLOCK = tl.constexpr(32)
FEW_KEYS = 64


@triton.jit
def plane(flat_head: tl.tensor, index: tl.constexpr, length: tl.tensor) -> tl.tensor:
    """The offset of one statistic of one head."""
    return (flat_head.to(tl.int64) * PLANES + index) * length


@triton.jit
def _locate(heads: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    blocks = length // BLOCK
    flat_head, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * BLOCK
    return flat_head, flat_head // heads, flat_head % heads, first


@triton.jit
def _store(
    statistics: tl.tensor,
    d_lse: tl.tensor,
    flat_head: tl.tensor,
    queries: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    shift: tl.tensor,
    delta: tl.tensor,
) -> None:
    if d_lse is not None:
        delta -= tl.load(d_lse + flat_head.to(tl.int64) * rows + queries, queries < rows, other=0.0)
    tl.store(statistics + plane(flat_head, SHIFT, length) + queries, shift)
    tl.store(statistics + plane(flat_head, DELTA, length) + queries, delta)


@triton.jit(do_not_specialize=SIZES)
def statistics_from_output(
    out: Matrices,
    d_out: Matrices,
    lse: tl.tensor,
    d_lse: tl.tensor,
    statistics: tl.tensor,
    d_q_sums: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    """delta = rowsum(dO ∘ O), and the weight is 1. Also clears `d_q_sums`, if there are any."""
    flat_head, batch, head, first = _locate(heads, length, BLOCK)
    queries = first + tl.arange(0, BLOCK)
    out_block = load_block(out, batch, head, first, rows, BLOCK, DIM).to(tl.float32)
    d_out_block = load_block(d_out, batch, head, first, rows, BLOCK, DIM).to(tl.float32)
    row_lse = tl.load(lse + flat_head.to(tl.int64) * rows + queries, queries < rows, -float("inf"))
    shift = tl.where(row_lse == -float("inf"), float("inf"), row_lse * (1 / LN_2))
    delta = tl.sum(out_block * d_out_block, 1)
    _store(statistics, d_lse, flat_head, queries, rows, length, shift, delta)
    if d_q_sums is not None:
        size: tl.constexpr = BLOCK * padded(DIM)
        tl.store(d_q_sums + tl.program_id(0).to(tl.int64) * size + tl.arange(0, size), 0.0)


@triton.jit(do_not_specialize=SIZES)
def statistics_from_scores(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    d_lse: tl.tensor,
    statistics: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    BLOCK: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """delta = rowsum(P ∘ dP), at the cost of two more products."""
    band = Band(rows, columns, low, high)
    flat_head, batch, head, first = _locate(heads, length, BLOCK)
    queries = first + tl.arange(0, BLOCK)
    q_block = load_block(q, batch, head, first, rows, BLOCK, DIM)
    d_out_block = load_block(d_out, batch, head, first, rows, BLOCK, DIM)
    m = tl.full([BLOCK], NO_MAXIMUM, tl.float32)
    l = tl.zeros([BLOCK], tl.float32)
    delta = tl.zeros([BLOCK], tl.float32)
    begin, _, _, end = column_blocks(band, first, first + BLOCK - 1, BLOCK)
    for key in tl.range(begin * BLOCK, tl.where(first < rows, end, 0) * BLOCK, BLOCK):
        k_block = load_block(k, batch, head // group, key, columns, BLOCK, DIM)
        scores = tl.dot(q_block, k_block.T, input_precision="ieee")
        seen = visible(band, queries, key, tl.arange(0, BLOCK))
        p, m, carry = weigh_masked(scores, m, scale, seen)
        v_block = load_block(v, batch, head // group, key, columns, BLOCK, DIM)
        d_p = tl.dot(d_out_block, v_block.T, input_precision="ieee")
        l = l * carry + tl.sum(p, 1)
        delta = delta * carry + tl.sum(p * d_p, 1)
    shift = tl.where((l == 0) | (queries >= rows), float("inf"), m)
    _store(statistics, d_lse, flat_head, queries, rows, length, shift, delta * reciprocal(l))
    tl.store(statistics + plane(flat_head, WEIGHT, length) + queries, reciprocal(l))


def needs_scores(problem: Problem) -> bool:
    """Whether the rounding of the saved O and lse would show in the gradients.

    It does in fp32, and in a row of few keys, where dP and delta nearly cancel.
    """
    return problem.dtype == torch.float32 or problem.keys_a_row <= FEW_KEYS


def score_tiles(problem: Problem) -> Tiles:
    """The tiles of all three kernels, when the statistics come from the scores."""
    block = 32 if problem.row_bytes <= 512 else 16
    return Tiles(block, block, num_warps=8 if problem.padded_dim > 64 else 4, num_stages=1)


def padded_length(problem: Problem) -> int:
    return int(triton.cdiv(problem.q_len, ROW_MULTIPLE)) * ROW_MULTIPLE


def plan_statistics(problem: Problem) -> Callable[..., Tensor]:
    length = padded_length(problem)
    padded_rows, tiles = problem.batch * problem.heads * length, score_tiles(problem)
    size, uses_scores = padded_rows * PLANES.value, needs_scores(problem)
    from_output = Launch(
        statistics_from_output,
        padded_rows // BLOCK.value,
        [strided] * 2 + [pointer] * 4,
        problem.heads,
        problem.q_len,
        length,
        problem.head_dim,
    )
    from_scores = Launch(
        statistics_from_scores,
        padded_rows // tiles.block_m,
        [strided] * 4 + [pointer] * 2,
        problem.heads,
        problem.group,
        *band_of(problem),
        length,
        problem.scale_log2,
        tiles.block_m,
        problem.head_dim,
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
    )

    def run(saved: Saved, d_q_sums: Tensor | None = None) -> Tensor:
        q, k, v, out, d_out, lse, d_lse = saved
        statistics = torch.empty(size, dtype=torch.float32, device=problem.device)
        if uses_scores:
            from_scores(q, k, v, d_out, d_lse, statistics)
        else:
            from_output(out, d_out, lse, d_lse, statistics, d_q_sums)
        return statistics

    return run
