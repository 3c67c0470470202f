"""The backward pass as two kernels, which recompute P and so need no atomics.

One keeps queries resident and sums dQ over the keys. The other keeps keys resident and sums dK
and dV over the queries of every head in the group. The result is the same bits at each run.
"""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import Band, band_of, column_blocks, visible
from attnkernels.common.softmax import LN_2
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.portable.blocks import Matrices, load_block, store_block
from attnkernels.portable.row_statistics import (
    DELTA,
    SHIFT,
    WEIGHT,
    needs_scores,
    padded_length,
    plan_statistics,
    plane,
    score_tiles,
)
from attnkernels.problem import Problem, Saved
from attnkernels.tiles import backward_tiles


@triton.jit
def _probabilities(
    scores: tl.tensor,
    seen: tl.tensor,
    scale: tl.tensor,
    statistics: tl.tensor,
    flat_head: tl.tensor,
    queries: tl.tensor,
    length: tl.tensor,
    WEIGHTED: tl.constexpr,
) -> tl.tuple:
    """P and delta. `queries` is shaped to broadcast along the keys."""
    shift = tl.load(statistics + plane(flat_head, SHIFT, length) + queries)
    p = tl.exp2(tl.where(seen, scores * scale, -float("inf")) - shift)
    if WEIGHTED:
        p *= tl.load(statistics + plane(flat_head, WEIGHT, length) + queries)
    return p, tl.load(statistics + plane(flat_head, DELTA, length) + queries)


@triton.jit
def _transposed_product(a: tl.tensor, b: tl.tensor, SAME_BITS: tl.constexpr) -> tl.tensor:
    """(a·bᵀ)ᵀ. Weighted statistics cancel a product's rounding only if it rounds alike here."""
    if SAME_BITS:
        product = tl.dot(a, b.T, input_precision="ieee").T
    else:
        product = tl.dot(b, a.T, input_precision="ieee")
    return product


@triton.jit(do_not_specialize=SIZES)
def portable_backward_dq(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    statistics: tl.tensor,
    d_q: Matrices,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    DIM: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    band = Band(rows, columns, low, high)
    tiles = tl.cdiv(rows, BLOCK_M)
    flat_head = tl.program_id(0) // tiles
    first = (tiles - 1 - tl.program_id(0) % tiles) * BLOCK_M
    batch, head = flat_head // heads, flat_head % heads
    queries = first + tl.arange(0, BLOCK_M)

    q_block = load_block(q, batch, head, first, rows, BLOCK_M, DIM)
    d_out_block = load_block(d_out, batch, head, first, rows, BLOCK_M, DIM)
    d_q_block = tl.zeros(q_block.shape, tl.float32)
    begin, _, _, end = column_blocks(band, first, first + BLOCK_M - 1, BLOCK_N)
    for key in tl.range(begin * BLOCK_N, end * BLOCK_N, BLOCK_N):
        k_block = load_block(k, batch, head // group, key, columns, BLOCK_N, DIM)
        v_block = load_block(v, batch, head // group, key, columns, BLOCK_N, DIM)
        scores = tl.dot(q_block, k_block.T, input_precision="ieee")
        seen = visible(band, queries, key, tl.arange(0, BLOCK_N))
        p, delta = _probabilities(
            scores, seen, scale, statistics, flat_head, queries[:, None], length, WEIGHTED
        )
        d_s = p * (tl.dot(d_out_block, v_block.T, input_precision="ieee") - delta)
        d_q_block = tl.dot(d_s.to(k_block.dtype), k_block, d_q_block, input_precision="ieee")
    store_block(d_q, batch, head, first, rows, d_q_block * (scale * LN_2), DIM)


@triton.jit(do_not_specialize=SIZES)
def portable_backward_dkv(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    statistics: tl.tensor,
    d_k: Matrices,
    d_v: Matrices,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    DIM: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    """Here rows are keys and columns are queries, so S, P and dS are all transposed."""
    band = Band(rows, columns, low, high)
    tiles = tl.cdiv(rows, BLOCK_M)
    flat_kv_head, first = tl.program_id(0) // tiles, tl.program_id(0) % tiles * BLOCK_M
    batch, kv_head = flat_kv_head // (heads // group), flat_kv_head % (heads // group)
    keys = first + tl.arange(0, BLOCK_M)

    k_block = load_block(k, batch, kv_head, first, rows, BLOCK_M, DIM)
    v_block = load_block(v, batch, kv_head, first, rows, BLOCK_M, DIM)
    d_k_block = tl.zeros(k_block.shape, tl.float32)
    d_v_block = tl.zeros(k_block.shape, tl.float32)
    begin, _, _, end = column_blocks(band, first, first + BLOCK_M - 1, BLOCK_N)
    for head in range(kv_head * group, (kv_head + 1) * group):
        for query in tl.range(begin * BLOCK_N, end * BLOCK_N, BLOCK_N):
            queries = query + tl.arange(0, BLOCK_N)
            q_block = load_block(q, batch, head, query, columns, BLOCK_N, DIM)
            d_out_block = load_block(d_out, batch, head, query, columns, BLOCK_N, DIM)
            scores = _transposed_product(q_block, k_block, WEIGHTED)
            seen = visible(band, keys, query, tl.arange(0, BLOCK_N))
            flat_head = batch * heads + head
            p, delta = _probabilities(
                scores, seen, scale, statistics, flat_head, queries[None, :], length, WEIGHTED
            )
            d_v_block = tl.dot(p.to(v_block.dtype), d_out_block, d_v_block, input_precision="ieee")
            d_s = p * (_transposed_product(d_out_block, v_block, WEIGHTED) - delta)
            d_k_block = tl.dot(d_s.to(q_block.dtype), q_block, d_k_block, input_precision="ieee")
    store_block(d_k, batch, kv_head, first, rows, d_k_block * (scale * LN_2), DIM)
    store_block(d_v, batch, kv_head, first, rows, d_v_block, DIM)


def plan_backward(problem: Problem, hardware: Hardware) -> Callable[..., None]:
    tiles = score_tiles(problem) if needs_scores(problem) else backward_tiles(problem, hardware)

    def launch(kernel: object, heads: int, band: Band, sums: str) -> Launch:
        return Launch(
            kernel,
            problem.batch * heads * triton.cdiv(band.rows, tiles.block_m),
            [*[strided] * 4, pointer, *[strided] * len(sums)],
            problem.heads,
            problem.group,
            *band,
            padded_length(problem),
            problem.scale_log2,
            tiles.block_m,
            tiles.block_n,
            problem.head_dim,
            needs_scores(problem),
            num_warps=tiles.num_warps,
            num_stages=tiles.num_stages,
        ).reporting(
            sums=sums,
            resident="queries" if sums == "q" else "keys",
            block_m=tiles.block_m,
            block_n=tiles.block_n,
        )

    row_statistics = plan_statistics(problem)
    for_queries = launch(portable_backward_dq, problem.heads, band_of(problem), "q")
    for_keys = launch(portable_backward_dkv, problem.kv_heads, band_of(problem).transposed(), "kv")

    def run(saved: Saved, d_q: Tensor, d_k: Tensor, d_v: Tensor) -> None:
        inputs = (saved.q, saved.k, saved.v, saved.d_out, row_statistics(saved))
        for_queries(*inputs, d_q)
        for_keys(*inputs, d_k, d_v)

    return run
