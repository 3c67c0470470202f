"""The forward pass: each program keeps a tile of queries and streams the keys past it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from attnkernels.common.band import band_of, column_blocks, reach_of, visible
from attnkernels.common.blocks import Matrices, by_row, load_rows, padded, store_rows
from attnkernels.common.forward_plan import Kernel, shared_operands
from attnkernels.common.mask_lists import block_of, hide_partial, list_of, turn_of
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.pairs import Pairs, add_terms, keep_scale, kept, terms_of
from attnkernels.common.products import in_parts, multiply, multiply_rows, precision_of, refined
from attnkernels.common.scores import load_scale, score_factor, to_fine_scores
from attnkernels.common.softmax import (
    add_sink,
    finish_rows,
    first_shift,
    load_sinks,
    log_sum_exp,
    raise_shift,
    reciprocal,
    weigh,
)
from attnkernels.common.splits import TAIL, own_partials, store_shift_and_sum
from attnkernels.common.work import (
    PIECES,
    Work,
    count_head_tiles,
    forward_work,
    listed_work,
    split_blocks,
    tile_heads,
    tile_rows,
)
from attnkernels.cut import Cut
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Constants, Launch
from attnkernels.operands import STRIDED, Operand, described, suits_tma
from attnkernels.portable.keys import Keys, load_keys, widen_pairs
from attnkernels.problem import FP8, Problem
from attnkernels.tiles import FEW_QUERIES, WIDE, mixes_layouts


@dataclass(frozen=True)
class Config(Constants):
    block_m: int
    block_n: int
    pack: int
    dim: int
    rest_dim: int  # the columns of Q and K beyond `dim`: 576 is too much to pad
    value_dim: int
    latent: bool
    page_size: int | None
    windowed: bool
    masks_all: bool  # blocks, in one loop: each loop first waits for DRAM, which decoding feels
    scale_first: bool
    widens_keys: bool
    value_pairs: bool
    rough_tanh: bool
    fine: bool
    whole: int  # the bits in which fp32 is multiplied as it is, or 0 if it goes in parts
    overlap: bool


class State(NamedTuple):
    acc: Any
    shift: Any
    l: Any


class Query(NamedTuple):
    """What stays the same while the keys stream past."""

    parts: Any
    rows: Any
    band: Any
    scale: Any
    factor: Any
    listed: Any
    terms: Any


@triton.jit
def _sweep(
    state: State,
    query: Query,
    cache: tl.tuple,
    pairs: Pairs,
    cap: tl.tensor,
    page_table: tl.tuple,
    begin: tl.tensor,
    end: tl.tensor,
    MASKED: tl.constexpr,
    C: tl.constexpr,
) -> State:
    acc, shift, l = state
    q, queries, band, scale, factor, listed, terms = query
    k, v, keys = cache
    dtype: tl.constexpr = q[0].dtype
    q_parts, offsets = in_parts(q[0], C, C.fine), tl.arange(0, C.block_n)
    for turn in tl.range(
        turn_of(pairs, listed, begin, C.block_n), turn_of(pairs, listed, end, C.block_n)
    ):
        block, slot = block_of(pairs, listed, turn, C.block_n)
        first = block * C.block_n
        k_block = load_keys(k, keys, page_table, block, C.dim, MASKED, C).to(dtype)
        products, left_out = multiply_rows(q_parts, in_parts(k_block, C, C.fine), C.fine)
        if C.rest_dim:
            k_rest = load_keys(k, keys, page_table, block, C.rest_dim, MASKED, C, C.dim).to(dtype)
            products = multiply((q[1],), (k_rest.T,), products)
        scores, lacking = to_fine_scores(products, left_out, scale, cap, C.scale_first, C)
        scores = add_terms(scores, pairs, terms, first, offsets)
        scores = hide_partial(scores, pairs, slot, queries, first, -float("inf"))
        if MASKED:
            seen = visible(band, queries, first, offsets, LOW=C.windowed)
            scores = tl.where(seen, scores, -float("inf"))
        shift, carry = raise_shift(scores, shift, factor)
        p = refined(weigh(scores, shift, factor), lacking, C.fine)
        l = l * carry + tl.sum(p, 1)
        if pairs.seed is not None:
            p = tl.where(kept(terms, first, offsets), p, 0.0)
        if C.latent:
            values = (k_block,)
        elif C.value_pairs:
            twos = load_keys(v, keys, page_table, block, C.value_dim, MASKED, C, PAIRS=True)
            values = widen_pairs(twos)
        else:
            values = (load_keys(v, keys, page_table, block, C.value_dim, MASKED, C).to(dtype),)
        sums, weights = (), in_parts(p.to(dtype), C)
        for part in tl.static_range(len(values)):
            carried = acc[part] * carry[:, None]
            sums += (multiply(weights, in_parts(values[part], C), carried),)
        acc = sums
    return State(acc, shift, l)


@triton.jit
def _in_fp16(q: tl.tuple) -> tl.tuple:
    """FP8 keys widen fastest to fp16. A power of two brings each query into its range."""
    largest = tl.max(tl.abs(q[0].to(tl.float32)), 1, keep_dims=True)
    if len(q) > 1:
        largest = tl.maximum(largest, tl.max(tl.abs(q[1].to(tl.float32)), 1, keep_dims=True))
    power = (largest.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    unit = tl.maximum(power * 2.0**-14, 2.0**-126)
    return [(part.to(tl.float32) / unit).to(tl.float16) for part in q], unit


@triton.jit
def _dense_work(sizes: tl.tuple, group: tl.tensor, C: tl.constexpr) -> Work:
    """One grid axis, as the others end at 65,535. A head's heaviest causal tiles go first."""
    heads, rows, _, splits = sizes
    tiles = tl.cdiv(rows, C.block_m // C.pack)
    jobs, job = count_head_tiles(heads, group, C.pack) * splits, tl.program_id(0) // tiles
    first = (tiles - 1 - tl.program_id(0) % tiles) * (C.block_m // C.pack)
    return forward_work(job // jobs, job % jobs, first, sizes)


@triton.jit(do_not_specialize=SIZES)
def portable_forward(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    out: Matrices,
    lse: tl.tuple,
    partials: tl.tensor,
    work_list: tl.tensor,
    page_table: tl.tuple,
    sinks: tl.tuple,
    q_scale: tl.tensor,
    k_scale: tl.tensor,
    v_scale: tl.tensor,
    bias: tl.tuple,
    alibi: tl.tuple,
    seed: tl.tensor,
    mask_bits: tl.tensor,
    mask_lists: tl.tuple,
    batch: tl.tensor,  # of k: in a paged cache, the pages
    columns: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    splits: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    dropout: tl.tensor,
    C: tl.constexpr,
) -> None:
    wait_for_the_last(C.overlap and work_list is not None)
    let_the_next_start(C.overlap and partials is not None)
    if work_list is None:
        work = _dense_work((heads, rows, columns, 1 if partials is None else splits), group, C)
    else:
        if tl.program_id(0) >= tl.load(work_list + PIECES):
            return
        work = listed_work(work_list, tl.program_id(0), True)
    own_heads, queries, valid = tile_rows(work, group, work.first, tl.arange(0, C.block_m), C.pack)
    q_parts = (load_rows(q, work.row_batch, own_heads, queries, valid, C.dim),)
    if C.rest_dim:
        q_parts += (load_rows(q, work.row_batch, own_heads, queries, valid, C.rest_dim, C.dim),)
    scale *= load_scale(q_scale) * load_scale(k_scale)
    factor = score_factor(scale, cap, C.scale_first)
    if C.widens_keys:
        q_parts, unit = _in_fp16(q_parts)
        scale *= unit

    band = band_of(work.rows, work.columns, behind, ahead)
    begin, end = split_blocks(work, band, C.block_m // C.pack, C.block_n)
    last = tl.minimum(work.first + C.block_m // C.pack, work.rows) - 1
    _, clear_begin, clear_end, _ = column_blocks(band, work.first, last, C.block_n)
    clear_begin = tl.minimum(tl.maximum(clear_begin, begin), end)
    clear_end = tl.minimum(tl.maximum(clear_end, begin), end)

    kv_head, head = tile_heads(work, group, C.pack)
    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    listed = list_of(pairs, work.row_batch, head, work.first)
    terms = terms_of(pairs, work.row_batch, tl.where(valid, own_heads, 0), queries, band, factor)
    query = Query(q_parts, queries, band, scale, factor, listed, terms)
    cache = (k, v, Keys(work.column_batch, kv_head, band.low, work.columns, batch))
    l = tl.zeros([C.block_m], tl.float32)
    zeros = tl.zeros([C.block_m, padded(C.value_dim) // (1 + C.value_pairs)], tl.float32)
    state = State((zeros, zeros) if C.value_pairs else (zeros,), first_shift(l), l)
    if not C.masks_all:
        if C.windowed:
            state = _sweep(state, query, cache, pairs, cap, page_table, begin, clear_begin, True, C)
        state = _sweep(
            state, query, cache, pairs, cap, page_table, clear_begin, clear_end, False, C
        )
        begin = clear_end
    acc, shift, l = _sweep(state, query, cache, pairs, cap, page_table, begin, end, True, C)
    acc = tl.interleave(acc[0], acc[1]) if C.value_pairs else acc[0]
    m, l = finish_rows(shift, l, factor, q_parts[0].dtype)

    if v_scale is not None or seed is not None:
        acc *= load_scale(v_scale) * keep_scale(pairs)
    if sinks is not None:
        m, l, carry = add_sink(m, l, load_sinks(sinks, own_heads, valid), work.split)
        acc *= carry[:, None]
    if partials is not None and work.splits > 1:
        partial = own_partials(partials, work, own_heads, queries, C.value_dim)
        tl.store(partial[:, None] + tl.arange(0, acc.shape[1])[None, :], acc, valid[:, None])
        by_rows = [each[:, None] for each in (partial, m, l, valid)]
        store_shift_and_sum(*by_rows, tl.arange(0, TAIL)[None, :], C.value_dim)
    else:
        values = acc * reciprocal(l)[:, None]
        store_rows(out, work.row_batch, own_heads, queries, valid, values, C.value_dim)
        if lse is not None:
            tl.store(by_row(lse, work.row_batch, own_heads, queries), log_sum_exp(m, l), valid)


def forward_kernel(problem: Problem, hardware: Hardware, cut: Cut, k: Tensor, v: Tensor) -> Kernel:
    tiles, in_two = cut.tiles, problem.is_mla
    dim = problem.value_dim if in_two else problem.head_dim

    def keys(like: Tensor) -> Operand:
        if problem.packed:
            return STRIDED["paged" if problem.page_size else "packed"]
        # In decoding each call would need new descriptors, which cost the host more than they gain.
        gains = problem.q_len > FEW_QUERIES and like.element_size() == 2
        gains &= problem.padded_dim <= WIDE
        if gains and hardware.has_tma and suits_tma(like):
            return described(
                TensorDescriptor, "dense", [1, 1, tiles.block_n, padded(like.shape[3])]
            )
        return STRIDED["dense"]

    can_pair = problem.value_dim % 32 == 0 and suits_tma(v) and not in_two
    can_pair &= not mixes_layouts(hardware, tiles.block_m, dim, problem.value_dim // 2)
    config = Config(
        block_m=tiles.block_m,
        block_n=tiles.block_n,
        pack=cut.pack,
        dim=dim,
        rest_dim=problem.head_dim - dim,
        value_dim=problem.value_dim,
        latent=problem.latent and in_two,
        page_size=problem.page_size,
        windowed=problem.window is not None,
        masks_all=problem.q_len <= FEW_QUERIES and not problem.packed,
        scale_first=problem.scales_first or problem.kv_dtype == FP8,
        widens_keys=problem.kv_dtype == FP8,
        value_pairs=problem.kv_dtype == FP8 and can_pair and hardware.runs_ptx,
        overlap=hardware.overlaps_launches,
        **precision_of(problem, hardware, problem.padded_dim),
    )
    shared = shared_operands(problem)
    launch = Launch(
        portable_forward,
        (shared[0], keys(k), keys(v), *shared),
        problem.heads,
        problem.group,
        problem.q_len,
        cut.splits or 1,
        *reach_of(problem),
        problem.scale_log2,
        problem.cap_log2,
        problem.dropout,
        config,
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
        launch_pdl=problem.packed and hardware.overlaps_launches,
        enable_fp_fusion=not problem.batch_invariant,  # what is fused could differ between loops
    )
    return Kernel(launch, lambda q, k, v, *_: (q, k, v), lambda pieces: pieces)
