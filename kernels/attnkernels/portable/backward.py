"""The backward pass as two launches, which recompute P and so need no atomics.

One keeps queries resident and sums dQ over the keys. The other keeps keys resident and sums dK
and dV over the queries of every head in the group. The result is the same bits at each run.

Each side has a "qk" (Q or K) and a "vo" (dO or V). Rows are resident, and columns stream past.
"""

from collections.abc import Callable

import triton
import triton.language as tl

from attnkernels.common.band import band_of
from attnkernels.common.blocks import Matrices, load_block, store_block
from attnkernels.common.mask_lists import block_of, turn_of
from attnkernels.common.pairs import (
    Pairs,
    Scoring,
    keep_scale,
    kept_weights,
    pair_operands,
)
from attnkernels.common.products import in_parts, multiply, multiply_rows
from attnkernels.common.row_statistics import (
    Backward,
    count_keys,
    plan_statistics,
    plan_tilings,
)
from attnkernels.common.softmax import LN_2
from attnkernels.common.work import program_work
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES
from attnkernels.operands import STRIDED
from attnkernels.portable.backward_launch import config_of, plan_sweep
from attnkernels.portable.block_gradients import (
    block_d_scores,
    block_weights,
    load_statistics,
    new_tile,
)
from attnkernels.portable.from_scores import plan_from_scores
from attnkernels.problem import Extras, Gradients, Problem, Saved
from attnkernels.tiles import backward_tiles


@triton.jit(do_not_specialize=SIZES)
def portable_backward(
    resident_qk: Matrices,
    resident_vo: Matrices,
    streamed_qk: Matrices,
    streamed_vo: Matrices,
    statistics: tl.tensor,
    work_list: tl.tensor,
    d_qk: Matrices,
    d_v: Matrices,
    d_bias: tl.tuple,
    bias: tl.tuple,
    alibi: tl.tuple,
    seed: tl.tensor,
    mask_bits: tl.tensor,
    mask_lists: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    dropout: tl.tensor,
    C: tl.constexpr,
) -> None:
    if C.keys_resident:
        work = program_work(work_list, heads // group, (heads, columns, rows, columns), C.block_m)
        first_head, head_count = work.head * group, group
    else:
        sizes = (heads, rows, rows, columns)
        work = program_work(work_list, heads, sizes, C.block_m, work_list is None)
        first_head, head_count = work.head // group, 1
    if work.first >= work.rows:
        return
    band = band_of(work.rows, work.columns, behind, ahead)
    batch, first, own_rows = work.row_batch, work.first, work.first + tl.arange(0, C.block_m)
    own_qk = load_block(resident_qk, batch, work.head, first, work.rows, C.block_m, C.dim)
    own_vo = load_block(resident_vo, batch, work.head, first, work.rows, C.block_m, C.value_dim)
    if not C.keys_resident:
        by_query = load_statistics(statistics + own_rows[:, None], work, work.head, work.rows, C)
    d_qk_sums, d_v_sums = tl.zeros(own_qk.shape, tl.float32), tl.zeros(own_vo.shape, tl.float32)
    own_qk, own_vo = in_parts(own_qk, C, C.fine), in_parts(own_vo, C)
    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    scoring = Scoring(scale, cap, pairs, None, d_bias)
    for member in range(head_count):
        other, head = work.column_batch, first_head + member
        q_batch, q_head = (other, head) if C.keys_resident else (batch, work.head)
        tile = new_tile(band, scoring, statistics, q_batch, q_head, first, C)
        begin = turn_of(pairs, tile.listed, tile.begin, C.block_n)
        for turn in tl.range(begin, turn_of(pairs, tile.listed, tile.end, C.block_n)):
            block = block_of(pairs, tile.listed, turn, C.block_n)
            column = block[0] * C.block_n
            if C.keys_resident:
                own = statistics + column + tl.arange(0, C.block_n)[None, :]
                by_query = load_statistics(own, work, head, work.columns, C)
            qk = load_block(streamed_qk, other, head, column, work.columns, C.block_n, C.dim)
            # Both products round as they did for the statistics.
            products = multiply_rows(own_qk, in_parts(qk, C, C.fine), C.fine, C.keys_resident)
            vo = load_block(streamed_vo, other, head, column, work.columns, C.block_n, C.value_dim)
            weighed = block_weights(products, by_query, tile, scoring, block, C)
            vo_parts = in_parts(vo, C)
            if C.keys_resident:
                weights = kept_weights(weighed[0], pairs).to(vo.dtype)
                d_v_sums = multiply(in_parts(weights, C), vo_parts, d_v_sums)
            d_p = multiply_rows(own_vo, vo_parts, False, C.keys_resident)[0]
            d_s = block_d_scores(weighed, d_p, by_query, tile, scoring, block, C)
            d_qk_sums = multiply(in_parts(d_s.to(qk.dtype), C), in_parts(qk, C), d_qk_sums)
    store_block(d_qk, batch, work.head, first, work.rows, d_qk_sums * (scale * LN_2), C.dim)
    if C.keys_resident:
        store_block(
            d_v, batch, work.head, first, work.rows, d_v_sums * keep_scale(pairs), C.value_dim
        )


def plan_backward(problem: Problem, hardware: Hardware) -> Backward:
    tile = plan_tilings(problem, hardware, problem.kv_heads)
    for_keys = _plan_launch(problem, hardware, keys_resident=True)
    if problem.needs_exact_statistics:
        tiles = backward_tiles(problem, hardware, keys_resident=False)
        row_statistics = plan_from_scores(problem, tiles, config_of(problem, hardware, tiles))
        for_queries = None
    else:
        row_statistics = plan_statistics(problem, hardware)
        for_queries = _plan_launch(problem, hardware, keys_resident=False)

    def run(saved: Saved, extras: Extras, gradients: Gradients) -> None:
        q, k, v, _, d_out, *_ = saved
        queries, keys = tile(saved, extras)
        lengths = problem.q_len, count_keys(problem, k)
        statistics = row_statistics(saved, extras, gradients, queries)
        if for_queries:
            inputs = q, d_out, k, v, statistics
            for_queries(queries, inputs, (gradients.q, None, None), extras, lengths)
        outputs = gradients.k, gradients.v, gradients.bias
        for_keys(keys, (k, v, q, d_out, statistics), outputs, extras, lengths[::-1])

    return run


def _plan_launch(problem: Problem, hardware: Hardware, keys_resident: bool) -> Callable[..., None]:
    tiles = backward_tiles(problem, hardware, keys_resident=keys_resident)
    config = config_of(problem, hardware, tiles, keys_resident=keys_resident)
    matrices = STRIDED["packed" if problem.packed else "dense"]
    outputs = matrices, matrices, pair_operands(keys_resident)[0]
    return plan_sweep(portable_backward, outputs, problem, tiles, config)
