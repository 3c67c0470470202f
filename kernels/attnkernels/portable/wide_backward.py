"""The backward pass for heads too wide to stay in a multiprocessor.

One launch writes blocks of P and dS, and three plain products then sum dQ, dK and dV from them. At
such widths that costs far less than computing a block again for each slice of the head. An fp32
operand is held in parts, so it is too wide much sooner.

The blocks take a fixed amount of memory, so the pass goes in rounds: of some jobs, each a key head
of one request, and of some of their queries. If a job takes several rounds, its dK and dV wait in
fp32 between them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from attnkernels.common.band import band_of, column_blocks, reach_of
from attnkernels.common.blocks import Matrices
from attnkernels.common.mask_lists import MASK_BLOCK, block_of, list_of, turn_of
from attnkernels.common.pairs import (
    Pairs,
    Scoring,
    keep_scale,
    kept_weights,
    pair_operands,
    pair_tensors,
)
from attnkernels.common.products import in_parts, multiply
from attnkernels.common.row_statistics import Backward, Tiling, plan_statistics
from attnkernels.common.work import backward_work
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Constants, Launch
from attnkernels.operands import pointer, strided
from attnkernels.portable.backward_launch import config_of
from attnkernels.portable.block_gradients import (
    block_d_scores,
    block_weights,
    load_statistics,
    new_tile,
)
from attnkernels.portable.from_scores import plan_from_scores
from attnkernels.portable.slices import Rows, load_slice, multiply_slices, plan_split, slice_of
from attnkernels.problem import Extras, Gradients, Problem, Saved, cdiv
from attnkernels.replay import scratch_on
from attnkernels.tiles import WIDE, Tiles

MOST_BLOCKS = 8192  # of P, and of dS: 512 MiB in 16 bits. A round takes at least a row of them
WIDEST_IN_PARTS = 64  # up to here, `backward.py` has room for whole rows of fp32
FP32_STAGE_BYTES = 64 * 1024
TILE, DEPTH = MASK_BLOCK, tl.constexpr(64)
ROUND = ("first_job", "first_tile", "kv_heads")


@dataclass(frozen=True)
class Sums(Constants):
    dim: int
    width: int  # of the slice of the head that a program sums
    keys_resident: bool
    whole: int = 0


class Round(NamedTuple):
    first_job: Any
    jobs: Any
    first_tile: Any  # of the queries
    tiles: Any


@triton.jit
def _block_start(
    head: tl.tensor, tile: tl.tensor, key_tile: tl.tensor, now: Round, keys: tl.tensor
) -> tl.tensor:
    """`head` counts the query heads of this round."""
    row = tl.cast(head * now.tiles + tile - now.first_tile, tl.int64)
    return (row * tl.cdiv(keys, TILE) + key_tile) * TILE * TILE


@triton.jit(do_not_specialize=(*SIZES, *ROUND))
def wide_blocks(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    statistics: tl.tensor,
    p_blocks: tl.tensor,
    d_s_blocks: tl.tensor,
    d_bias: tl.tuple,
    bias: tl.tuple,
    alibi: tl.tuple,
    seed: tl.tensor,
    mask_bits: tl.tensor,
    mask_lists: tl.tuple,
    first_job: tl.tensor,
    jobs: tl.tensor,
    first_tile: tl.tensor,
    tiles: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    kv_heads: tl.tensor,
    group: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    dropout: tl.tensor,
    C: tl.constexpr,
) -> None:
    now, across = Round(first_job, jobs, first_tile, tiles), tl.cdiv(columns, TILE)
    index = tl.program_id(0)
    own, first = index // across // tiles, (first_tile + index // across % tiles) * TILE
    job = first_job + own // group
    batch, kv_head = job // kv_heads, job % kv_heads
    head = kv_head * group + own % group
    pairs = Pairs(bias, alibi, seed, mask_bits, mask_lists, dropout)
    scoring = Scoring(scale, cap, pairs, None, d_bias)
    band = band_of(rows, columns, behind, ahead)
    tile = new_tile(band, scoring, statistics, batch, head, first, C)
    turn = turn_of(pairs, tile.listed, tile.begin, TILE) + index % across
    if turn >= turn_of(pairs, tile.listed, tile.end, TILE):
        return
    block, offsets = block_of(pairs, tile.listed, turn, TILE), tl.arange(0, TILE)
    work = backward_work(batch, head, first, (kv_heads * group, rows, rows, columns))
    by_query = load_statistics(statistics + tile.rows[:, None], work, head, rows, C)
    queries = Rows(batch, head, tile.rows, rows)
    keys = Rows(batch, kv_head, block[0] * TILE + offsets, columns)
    places = _block_start(own, first // TILE, block[0], now, columns)
    places += offsets[:, None] * TILE + offsets[None, :]
    products = multiply_slices(q, queries, k, keys, C.dim, C, C.fine)
    weighed = block_weights(products, by_query, tile, scoring, block, C)
    tl.store(p_blocks + places, kept_weights(weighed[0], pairs) * keep_scale(pairs))
    d_p = multiply_slices(d_out, queries, v, keys, C.value_dim, C)[0]
    tl.store(d_s_blocks + places, block_d_scores(weighed, d_p, by_query, tile, scoring, block, C))


@triton.jit(do_not_specialize=(*SIZES, *ROUND))
def wide_sums(
    blocks: tl.tensor,
    streamed: Matrices,
    gradient: Matrices,
    waiting: tl.tensor,
    mask_lists: tl.tuple,
    first_job: tl.tensor,
    jobs: tl.tensor,
    first_tile: tl.tensor,
    tiles: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    kv_heads: tl.tensor,
    group: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    C: tl.constexpr,
) -> None:
    """gradient = blocks · streamed · scale. Under a causal mask the longest rows go first."""
    now, slices = Round(first_job, jobs, first_tile, tiles), tl.cdiv(C.dim, C.width)
    members = group if C.keys_resident else 1
    heads, index = jobs * group // members, tl.program_id(0) // slices
    own = index % heads * members  # the first query head, of this round's
    tile = index // heads if C.keys_resident else first_tile + tiles - 1 - index // heads
    job = first_job + own // group
    batch, kv_head, head = job // kv_heads, job % kv_heads, job % kv_heads * group + own % group
    band, last = band_of(rows, columns, behind, ahead), tl.minimum(tile * TILE + TILE, rows) - 1
    begin, _, _, end = column_blocks(band, tile * TILE, last, TILE)
    offsets, depths = tl.arange(0, TILE), tl.arange(0, DEPTH)
    dims = tl.program_id(0) % slices * C.width + tl.arange(0, C.width)
    sums, is_last = tl.zeros([TILE, C.width], tl.float32), True
    if waiting is not None:
        if begin >= first_tile + tiles or tl.maximum(end, 1) <= first_tile:
            return
        waiting += tl.program_id(0).to(tl.int64) * TILE * C.width
        waiting += offsets[:, None] * C.width + tl.arange(0, C.width)[None, :]
        if begin < first_tile:
            sums = tl.load(waiting)
        is_last = end <= first_tile + tiles
        begin, end = tl.maximum(begin, first_tile), tl.minimum(end, first_tile + tiles)
    pairs, parts = Pairs(None, None, None, None, mask_lists, None), tl.cast(TILE // DEPTH, tl.int32)
    for member in range(members):
        listed = list_of(pairs, batch, head + member, tile * TILE)
        other_head = head + member if C.keys_resident else kv_head
        for turn in range(
            turn_of(pairs, listed, begin, TILE) * parts, turn_of(pairs, listed, end, TILE) * parts
        ):
            block, within = block_of(pairs, listed, turn // parts, TILE)[0], turn % parts * DEPTH
            if C.keys_resident:
                start = blocks + _block_start(own + member, block, tile, now, rows)
                weights = tl.load(start + (within + depths[:, None]) * TILE + offsets[None, :]).T
            else:
                start = blocks + _block_start(own, tile, block, now, columns)
                weights = tl.load(start + offsets[:, None] * TILE + within + depths[None, :])
            others = Rows(batch, other_head, block * TILE + within + depths, columns)
            values = load_slice(streamed, others, dims, C.dim)
            sums = multiply(in_parts(weights, C), in_parts(values, C), sums)
    if is_last:
        own_rows = Rows(batch, kv_head if C.keys_resident else head, tile * TILE + offsets, rows)
        pointers, mask = slice_of(gradient, own_rows, dims, C.dim)
        tl.store(pointers, sums * scale, mask)
    elif waiting is not None:
        tl.store(waiting, sums)


def covers(problem: Problem, hardware: Hardware) -> bool:
    """The rounds are planned on the host, which does not know a packed batch's lengths."""
    if problem.packed:
        return False
    if problem.dtype != torch.float32:
        return problem.padded_dim > WIDE and not problem.needs_exact_statistics
    fills_blocks = min(problem.q_len, problem.kv_len) > TILE.value // 2
    # In tensor memory, triton 3.6 gives each product of parts its own sum.
    return problem.padded_dim > WIDEST_IN_PARTS and fills_blocks and not hardware.has_tensor_memory


def _rounds(jobs: int, tiles: int, blocks_a_tile: int) -> list[Round]:
    most_tiles = min(max(MOST_BLOCKS // blocks_a_tile, 1), tiles)
    most_jobs = max(MOST_BLOCKS // (blocks_a_tile * tiles), 1)
    return [
        Round(job, min(most_jobs, jobs - job), tile, min(most_tiles, tiles - tile))
        for job in range(0, jobs, most_jobs)
        for tile in range(0, tiles, most_tiles)
    ]


def plan_backward(problem: Problem, hardware: Hardware) -> Backward:
    size, group, rows = TILE.value, problem.group, problem.q_len
    tiles, reach = cdiv(rows, size), reach_of(problem)
    dims = problem.head_dim, problem.value_dim
    if problem.dtype == torch.float32:
        width, depth, stages = size, 32, min(hardware.shared_bytes // FP32_STAGE_BYTES, 3)
    else:
        stage_bytes = 2 * DEPTH.value * (size + WIDE)
        width, depth, stages = WIDE, DEPTH.value, min(hardware.shared_bytes // stage_bytes, 4)
    blocks = Tiles(size, size, 8, stages)
    config = config_of(problem, hardware, blocks, depth)
    pairs, shape = pair_operands(), (problem.kv_heads, group)
    write_blocks = Launch(
        wide_blocks,
        [*[strided] * 4, *[pointer] * 3, pairs[0], *pairs],
        *shape,
        *reach,
        problem.scale_log2,
        problem.cap_log2,
        problem.dropout,
        config,
        num_warps=blocks.num_warps,
        num_stages=blocks.num_stages,
    )
    sum_q, sum_k, sum_v = (
        Launch(
            wide_sums,
            [pointer, strided, strided, pointer, pairs[-1]],
            *shape,
            *(reach if name == "q" else reach.transposed()),
            1.0 if name == "v" else problem.scale,
            Sums(dims[name == "v"], width, name != "q"),
            num_warps=blocks.num_warps,
            num_stages=blocks.num_stages,
        )
        for name in "qkv"
    )
    if config.from_scores:
        split = plan_split(problem, config)
        row_statistics = plan_from_scores(problem, blocks, config)
    else:
        split, row_statistics = lambda saved: saved, plan_statistics(problem, hardware)
    new_scratch = scratch_on(problem.device)
    all_jobs, slices = problem.batch * problem.kv_heads, [cdiv(dim, width) for dim in dims]
    # By the most keys that this plan serves, as each launch is compiled with `waiting` or without.
    rounds = _rounds(all_jobs, tiles, group * cdiv(problem.kv_len, size))

    def run(saved: Saved, extras: Extras, gradients: Gradients) -> None:
        q, k, _, _, d_out, *_ = saved
        parts, all_tiles = split(saved), Tiling(None, all_jobs * group * tiles)
        statistics = row_statistics(parts, extras, gradients, all_tiles)
        keys, largest = k.shape[2], rounds[0]
        across = cdiv(keys, size)
        count = largest.jobs * group * largest.tiles * across
        p, d_s = (new_scratch(count * size * size, q.dtype) for _ in range(2))
        waiting = [
            new_scratch(across * each * size * width, torch.float32)
            if largest.tiles < tiles
            else None
            for each in slices
        ]
        outputs = p, d_s, gradients.bias
        tensors = (*parts[:3], parts.d_out, statistics, *outputs, *pair_tensors(extras))
        for now in rounds:
            queries, by_key = now.jobs * group * now.tiles, extras.mask_by_key
            write_blocks(queries * across, tensors, *now, rows, keys)
            inputs = (d_s, k, gradients.q, None, extras.mask_by_query)
            sum_q(queries * slices[0], inputs, *now, rows, keys)
            for_keys = now.jobs * across
            sum_k(for_keys * slices[0], (d_s, q, gradients.k, waiting[0], by_key), *now, keys, rows)
            sum_v(
                for_keys * slices[1], (p, d_out, gradients.v, waiting[1], by_key), *now, keys, rows
            )

    return run
