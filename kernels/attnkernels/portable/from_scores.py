"""dQ and each row's statistics from the scores alone, without the rounding of the saved O and lse.

The shift is the row's top score, and the anchor is the mean of dP under P, as far as it is known:

    P = 2^((score - shift) · factor) · weight        dS = P ∘ (dP - anchor - delta)

Where one key takes nearly all the weight, both differences then cancel with no rounding. delta, the
rest of the mean, is known only after the last key, so P·K is summed too:

    dQ = (P ∘ (dP - anchor))·K - delta · P·K

If the head is taken in slices, there is no room for those sums, and only the statistics are found.
"""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import band_of, column_blocks, visible
from attnkernels.common.blocks import Matrices, load_block, store_block
from attnkernels.common.mask_lists import block_of, hide_partial, list_of, turn_of
from attnkernels.common.pairs import Pairs, add_terms, keep_scale, kept, terms_of
from attnkernels.common.products import in_parts, multiply, multiply_rows, refined
from attnkernels.common.row_statistics import (
    Tiling,
    count_keys,
    load_d_lse,
    new_statistics,
    store_d_sinks,
    store_planes,
)
from attnkernels.common.scores import score_factor, through_cap, to_fine_scores
from attnkernels.common.softmax import LN_2, NO_MAXIMUM, add_sink, load_sinks, reciprocal
from attnkernels.common.work import program_work
from attnkernels.launch import SIZES
from attnkernels.operands import STRIDED, strided
from attnkernels.portable.backward_launch import Config, plan_sweep
from attnkernels.portable.slices import Rows, multiply_slices
from attnkernels.problem import Extras, Gradients, Problem, Saved
from attnkernels.tiles import Tiles


@triton.jit(do_not_specialize=SIZES)
def portable_backward_from_scores(
    q: Matrices,
    d_out: Matrices,
    k: Matrices,
    v: Matrices,
    statistics: tl.tensor,
    work_list: tl.tensor,
    d_q: Matrices,
    d_lse: tl.tuple,
    sinks: tl.tuple,
    d_sinks: tl.tuple,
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
    sizes = (heads, rows, rows, columns)
    work = program_work(work_list, heads, sizes, C.block_m, work_list is None)
    if work.rows == 0:
        return
    band = band_of(work.rows, work.columns, behind, ahead)
    batch, head, first = work.row_batch, work.head, work.first
    queries = first + tl.arange(0, C.block_m)
    if not C.depth:
        q_block = load_block(q, batch, head, first, work.rows, C.block_m, C.dim)
        d_out_block = load_block(d_out, batch, head, first, work.rows, C.block_m, C.value_dim)
        q_parts, d_out_parts = in_parts(q_block, C, C.fine), in_parts(d_out_block, C)
        p_k = tl.zeros(q_block.shape, tl.float32)
        d_s_k = p_k
    l = tl.zeros([C.block_m], tl.float32)
    top, anchor, delta = l + NO_MAXIMUM, l, l
    factor, kv_batch, kv_head = score_factor(scale, cap, True), work.column_batch, head // group
    last = first + C.block_m - 1
    begin, clear_begin, clear_end, end = column_blocks(band, first, last, C.block_n)
    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    listed, terms = (
        list_of(pairs, batch, head, first),
        terms_of(pairs, batch, head, queries, band, factor),
    )
    end = tl.where(first < work.rows, end, 0)
    for turn in tl.range(
        turn_of(pairs, listed, begin, C.block_n), turn_of(pairs, listed, end, C.block_n)
    ):
        block, slot = block_of(pairs, listed, turn, C.block_n)
        key, offsets = block * C.block_n, tl.arange(0, C.block_n)
        if C.depth:
            own = Rows(batch, head, queries, work.rows)
            keys = Rows(kv_batch, kv_head, key + offsets, work.columns)
            products, left_out = multiply_slices(q, own, k, keys, C.dim, C, C.fine)
        else:
            k_block = load_block(k, kv_batch, kv_head, key, work.columns, C.block_n, C.dim)
            products, left_out = multiply_rows(q_parts, in_parts(k_block, C, C.fine), C.fine)
            v_block = load_block(v, kv_batch, kv_head, key, work.columns, C.block_n, C.value_dim)
        capped, lacking = to_fine_scores(products, left_out, scale, cap, True, C)
        scores = add_terms(capped, pairs, terms, key, offsets)
        scores = hide_partial(scores, pairs, slot, queries, key, -float("inf"))
        if block < clear_begin or block >= clear_end:
            seen = visible(band, queries, key, offsets)
            scores = tl.where(seen, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = refined(tl.exp2((scores - new_top[:, None]) * factor), lacking, C.fine)
        if C.depth:
            d_p = multiply_slices(d_out, own, v, keys, C.value_dim, C)[0]
        else:
            d_p = multiply_rows(d_out_parts, in_parts(v_block, C))[0]
        if seed is not None:
            d_p = tl.where(kept(terms, key, offsets), d_p * keep_scale(pairs), 0.0)
        at_top = tl.max(tl.where(scores == new_top[:, None], d_p, -float("inf")), 1)
        # The mean is taken around the top key's dP, so that it is just that if no other key counts.
        near, carry = tl.where(new_top > top, at_top, anchor), tl.exp2((top - new_top) * factor)
        off = (delta + l * (anchor - near)) * carry + tl.sum(p * (d_p - near[:, None]), 1)
        new_l = l * carry + tl.sum(p, 1)
        new_anchor = near + off * reciprocal(new_l)
        d_s, moved = p * (d_p - new_anchor[:, None]), anchor - new_anchor
        delta = (delta + l * moved) * carry + tl.sum(d_s, 1)
        top, anchor, l = new_top, new_anchor, new_l
        if not C.depth:
            k_parts = in_parts(k_block, C)
            d_s_parts = in_parts(through_cap(d_s, capped, cap).to(k_block.dtype), C)
            d_s_k = multiply(d_s_parts, k_parts, (d_s_k + p_k * moved[:, None]) * carry[:, None])
            p_parts = in_parts(through_cap(p, capped, cap).to(k_block.dtype), C)
            p_k = multiply(p_parts, k_parts, p_k * carry[:, None])

    from_lse = load_d_lse(d_lse, work, queries)
    if sinks is None:
        weight = reciprocal(l)
        delta *= weight
    else:
        sink = load_sinks(sinks, head, queries < work.rows)
        m, total, carry = add_sink(tl.maximum(top * factor, NO_MAXIMUM), l, sink)
        weight, share = carry * reciprocal(total), tl.exp2(sink - m) * reciprocal(total)
        store_d_sinks(d_sinks, work, queries, share, (delta + l * anchor) * weight - from_lse)
        delta = delta * weight - share * anchor
    delta -= from_lse
    shift = tl.where((l == 0) | (queries >= work.rows), float("inf"), top)
    store_planes(statistics, work, queries, (shift, delta, weight, anchor))
    if not C.depth:
        d_q_block = (d_s_k - delta[:, None] * p_k) * (weight * (scale * LN_2))[:, None]
        store_block(d_q, batch, head, first, work.rows, d_q_block, C.dim)


def plan_from_scores(problem: Problem, tiles: Tiles, config: Config) -> Callable[..., Tensor]:
    """In place of `plan_statistics`."""
    outputs = STRIDED["packed" if problem.packed else "dense"], strided, strided, strided
    sweep = plan_sweep(portable_backward_from_scores, outputs, problem, tiles, config)
    allocate = new_statistics(problem)

    def run(saved: Saved, extras: Extras, gradients: Gradients, queries: Tiling) -> Tensor:
        q, k, v, _, d_out, _, d_lse = saved
        statistics, lengths = allocate(q, extras), (problem.q_len, count_keys(problem, k))
        outputs = gradients.q, d_lse, extras.sinks, gradients.sinks_by_row
        sweep(queries, (q, d_out, k, v, statistics), outputs, extras, lengths)
        return statistics

    return run
