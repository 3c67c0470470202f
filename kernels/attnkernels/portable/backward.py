"""The backward pass as two kernels, which recompute P and so need no atomics.

One keeps queries resident and sums dQ over the keys. The other keeps keys resident and sums dK
and dV over the queries of every head in the group. The result is the same bits at each run.
"""

import triton
import triton.language as tl

from attnkernels.common.band import Reach, band_of, column_blocks, reach_of, visible
from attnkernels.common.blocks import Matrices, load_block, store_block
from attnkernels.common.row_statistics import (
    DELTA,
    SHIFT,
    WEIGHT,
    Backward,
    Config,
    count_keys,
    needs_scores,
    plan_statistics,
    plan_tilings,
    plane,
    score_tiles,
)
from attnkernels.common.scores import score_factor, through_cap, to_scores
from attnkernels.common.softmax import LN_2
from attnkernels.common.work import BACKWARD_ROWS, program_work
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import STRIDED, pointer
from attnkernels.problem import Extras, Gradients, Problem, Saved
from attnkernels.tiles import backward_tiles


@triton.jit
def _probabilities(
    scores: tl.tensor,
    seen: tl.tensor,
    factor: tl.tensor,
    statistics: tl.tensor,
    where: tl.tuple,
    C: tl.constexpr,
) -> tl.tuple:
    """P and delta. `statistics` has each query's pointer, shaped to broadcast along the keys."""
    work, head, queries = where
    shift = tl.load(statistics + plane(work, head, queries, SHIFT))
    p = tl.exp2(tl.where(seen, scores * factor, -float("inf")) - shift)
    if C.weighted:
        p *= tl.load(statistics + plane(work, head, queries, WEIGHT))
    return p, tl.load(statistics + plane(work, head, queries, DELTA))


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
    work_list: tl.tensor,
    d_q: Matrices,
    columns: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    C: tl.constexpr,
) -> None:
    work = program_work(
        work_list, heads, (heads, rows, rows, columns), C.block_m, work_list is None
    )
    if work.first >= work.rows:
        return
    band = band_of(work.rows, work.columns, behind, ahead)
    batch, head, first = work.row_batch, work.head, work.first
    queries = first + tl.arange(0, C.block_m)
    factor, kv_batch, kv_head = score_factor(scale, cap), work.column_batch, head // group

    q_block = load_block(q, batch, head, first, work.rows, C.block_m, C.dim)
    d_out_block = load_block(d_out, batch, head, first, work.rows, C.block_m, C.value_dim)
    d_q_block = tl.zeros(q_block.shape, tl.float32)
    begin, _, _, end = column_blocks(band, first, first + C.block_m - 1, C.block_n)
    for key in tl.range(begin * C.block_n, end * C.block_n, C.block_n):
        k_block = load_block(k, kv_batch, kv_head, key, work.columns, C.block_n, C.dim)
        v_block = load_block(v, kv_batch, kv_head, key, work.columns, C.block_n, C.value_dim)
        products = tl.dot(q_block, k_block.T, input_precision="ieee")
        scores = to_scores(products, scale, cap, ROUGH=C.rough_tanh)
        seen = visible(band, queries, key, tl.arange(0, C.block_n))
        own = statistics + queries[:, None]
        p, delta = _probabilities(scores, seen, factor, own, (work, head, work.rows), C)
        d_p = tl.dot(d_out_block, v_block.T, input_precision="ieee")
        d_s = through_cap(p * (d_p - delta), scores, cap)
        d_q_block = tl.dot(d_s.to(k_block.dtype), k_block, d_q_block, input_precision="ieee")
    store_block(d_q, batch, head, first, work.rows, d_q_block * (scale * LN_2), C.dim)


@triton.jit(do_not_specialize=SIZES)
def portable_backward_dkv(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    statistics: tl.tensor,
    work_list: tl.tensor,
    d_k: Matrices,
    d_v: Matrices,
    rows: tl.tensor,
    columns: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    C: tl.constexpr,
) -> None:
    """Here rows are keys and columns are queries, so S, P and dS are all transposed."""
    work = program_work(work_list, heads // group, (heads, columns, rows, columns), C.block_m)
    if work.first >= work.rows:
        return
    band = band_of(work.rows, work.columns, behind, ahead)
    batch, kv_head, first = work.row_batch, work.head, work.first
    keys = first + tl.arange(0, C.block_m)
    factor, q_batch = score_factor(scale, cap), work.column_batch

    k_block = load_block(k, batch, kv_head, first, work.rows, C.block_m, C.dim)
    v_block = load_block(v, batch, kv_head, first, work.rows, C.block_m, C.value_dim)
    d_k_block = tl.zeros(k_block.shape, tl.float32)
    d_v_block = tl.zeros(v_block.shape, tl.float32)
    begin, _, _, end = column_blocks(band, first, first + C.block_m - 1, C.block_n)
    for head in range(kv_head * group, (kv_head + 1) * group):
        for query in tl.range(begin * C.block_n, end * C.block_n, C.block_n):
            q_block = load_block(q, q_batch, head, query, work.columns, C.block_n, C.dim)
            d_out_block = load_block(
                d_out, q_batch, head, query, work.columns, C.block_n, C.value_dim
            )
            products = _transposed_product(q_block, k_block, C.weighted)
            scores = to_scores(products, scale, cap, ROUGH=C.rough_tanh)
            seen = visible(band, keys, query, tl.arange(0, C.block_n))
            own = statistics + (query + tl.arange(0, C.block_n))[None, :]
            p, delta = _probabilities(scores, seen, factor, own, (work, head, work.columns), C)
            d_v_block = tl.dot(p.to(v_block.dtype), d_out_block, d_v_block, input_precision="ieee")
            d_p = _transposed_product(d_out_block, v_block, C.weighted)
            d_s = through_cap(p * (d_p - delta), scores, cap)
            d_k_block = tl.dot(d_s.to(q_block.dtype), q_block, d_k_block, input_precision="ieee")
    store_block(d_k, batch, kv_head, first, work.rows, d_k_block * (scale * LN_2), C.dim)
    store_block(d_v, batch, kv_head, first, work.rows, d_v_block, C.value_dim)


def plan_backward(problem: Problem, hardware: Hardware) -> Backward:
    tiles = score_tiles(problem) if needs_scores(problem) else backward_tiles(problem, hardware)
    matrices = STRIDED["packed" if problem.packed else "dense"]
    programs_a_tile = BACKWARD_ROWS.value // tiles.block_m

    def launch(kernel: object, reach: Reach, sums: str) -> Launch:
        return Launch(
            kernel,
            [*[matrices] * 4, pointer, pointer, *[matrices] * len(sums)],
            problem.q_len,
            problem.heads,
            problem.group,
            *reach,
            problem.scale_log2,
            problem.cap_log2,
            Config.of(problem, hardware, tiles),
            num_warps=tiles.num_warps,
            num_stages=tiles.num_stages,
        ).reporting(
            sums=sums,
            resident="queries" if sums == "q" else "keys",
            block_m=tiles.block_m,
            block_n=tiles.block_n,
        )

    row_statistics = plan_statistics(problem, hardware)
    tile = plan_tilings(problem, hardware, problem.kv_heads)
    for_queries = launch(portable_backward_dq, reach_of(problem), "q")
    for_keys = launch(portable_backward_dkv, reach_of(problem).transposed(), "kv")

    def run(saved: Saved, extras: Extras, gradients: Gradients) -> None:
        queries, keys = tile(saved, extras)
        inputs = (*saved[:3], saved.d_out, row_statistics(saved, extras, gradients, queries))
        d_q, d_k, d_v, _ = gradients
        length = count_keys(problem, saved.k)
        for_queries(queries.tiles * programs_a_tile, (*inputs, queries.work_list, d_q), length)
        for_keys(keys.tiles * programs_a_tile, (*inputs, keys.work_list, d_k, d_v), length)

    return run
