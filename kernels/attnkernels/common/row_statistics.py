"""What the backward pass needs to know of each query's row of P.

With x the exponents:  P = 2^(x - shift) · weight,  dS = P ∘ (dP - delta).
Each head of each request has a plane of each, padded to whole tiles. Padding, and rows that see no
key, have a shift of +inf, so their P is 0 with no mask.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import band_of, column_blocks, reach_of, visible
from attnkernels.common.blocks import Matrices, by_row, load_block, padded
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.scores import score_factor, to_scores
from attnkernels.common.softmax import (
    LN_2,
    NO_MAXIMUM,
    add_sink,
    load_sinks,
    raise_shift,
    reciprocal,
    weigh,
)
from attnkernels.common.work import BACKWARD_ROWS, Work, padded_length, program_work, scratch_row
from attnkernels.common.work_list import plan_work_list
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Constants, Launch
from attnkernels.operands import STRIDED, pointer, strided
from attnkernels.problem import Extras, Gradients, Problem, Saved, cdiv
from attnkernels.scratch import scratch_on
from attnkernels.tiles import Tiles

Backward = Callable[[Saved, Extras, Gradients], None]

SHIFT, DELTA, WEIGHT, PLANES = (tl.constexpr(index) for index in range(4))
BLOCK = tl.constexpr(32)
FEW_KEYS = 64


@dataclass(frozen=True)
class Config(Constants):
    """Of the kernels that recompute the scores with plain Triton."""

    block_m: int
    block_n: int
    dim: int
    value_dim: int
    weighted: bool
    rough_tanh: bool

    @classmethod
    def of(cls, problem: Problem, hardware: Hardware, tiles: Tiles) -> "Config":
        rough_tanh = hardware.runs_ptx and problem.dtype != torch.float32
        dims = problem.head_dim, problem.value_dim
        return cls(tiles.block_m, tiles.block_n, *dims, needs_scores(problem), rough_tanh)


class Tiling(NamedTuple):
    """The tiles of a call's queries, or of its keys."""

    work_list: Tensor | None
    tiles: int  # at most


@triton.jit
def plane(work: Work, head: tl.tensor, queries: tl.tensor, index: tl.constexpr) -> tl.tensor:
    """The offset of one statistic of one head, in a request with this many queries."""
    return scratch_row(work, head, queries) * PLANES + index * padded_length(queries)


@triton.jit
def _store(
    statistics: tl.tensor,
    d_lse: tl.tuple,
    sinks: tl.tuple,
    d_sinks: tl.tuple,
    work: Work,
    queries: tl.tensor,
    found: tl.tuple,
) -> None:
    shift, delta, weight = found
    valid = queries < work.rows
    if d_lse is not None:
        delta -= tl.load(by_row(d_lse, work.row_batch, work.head, queries), valid, other=0.0)
    tl.store(statistics + plane(work, work.head, work.rows, SHIFT) + queries, shift)
    tl.store(statistics + plane(work, work.head, work.rows, DELTA) + queries, delta)
    if sinks is not None:  # dS, for a key whose value is 0
        p = tl.exp2(load_sinks(sinks, work.head, valid) - shift) * weight
        tl.store(by_row(d_sinks, work.row_batch, work.head, queries), -p * delta, valid)


@triton.jit
def count_chunks(group: tl.tensor, queries: tl.tensor) -> tl.tensor:
    """Of dQ's sums, in a job of this many heads. `hopper/clearing.py` says what they are for."""
    return group * padded_length(queries) // BLOCK


@triton.jit
def _start_clearing(
    cleared: tl.tensor, group: tl.tensor, queries: tl.tensor, jobs: tl.tensor
) -> tl.tensor:
    """Counts the first `jobs` as clear, and says whether this program's chunk is one of theirs."""
    chunks = count_chunks(group, queries)
    job = tl.program_id(0) // chunks
    if tl.program_id(0) % chunks == 0:
        tl.store(cleared + 1 + job, tl.where(job < jobs, chunks, 0))
        tl.store(cleared, jobs * chunks, job == 0)
    return job < jobs


@triton.jit(do_not_specialize=SIZES)
def statistics_from_output(
    out: Matrices,
    d_out: Matrices,
    lse: tl.tuple,
    d_lse: tl.tuple,
    sinks: tl.tuple,
    d_sinks: tl.tuple,
    statistics: tl.tensor,
    work_list: tl.tensor,
    d_q_sums: tl.tensor,
    cleared: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    group: tl.tensor,
    jobs: tl.tensor,
    DIM: tl.constexpr,
    SUMS_DIM: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """delta = rowsum(dO ∘ O), and the weight is 1. Also clears `d_q_sums`, if there are any."""
    let_the_next_start(OVERLAP)
    wait_for_the_last(OVERLAP and work_list is not None)
    work = program_work(work_list, heads, (heads, rows, rows, 0), BLOCK)
    if work.rows == 0:
        return
    batch, head, first = work.row_batch, work.head, work.first
    queries = first + tl.arange(0, BLOCK)
    out_block = load_block(out, batch, head, first, work.rows, BLOCK, DIM).to(tl.float32)
    d_out_block = load_block(d_out, batch, head, first, work.rows, BLOCK, DIM).to(tl.float32)
    row_lse = tl.load(by_row(lse, batch, head, queries), queries < work.rows, -float("inf"))
    shift = tl.where(row_lse == -float("inf"), float("inf"), row_lse * (1 / LN_2))
    delta = tl.sum(out_block * d_out_block, 1)
    _store(statistics, d_lse, sinks, d_sinks, work, queries, (shift, delta, 1.0))
    if d_q_sums is not None:
        own = d_q_sums + (scratch_row(work, head, work.rows) + first) * SUMS_DIM
        offsets = tl.arange(0, BLOCK * padded(SUMS_DIM))
        is_ours = True if cleared is None else _start_clearing(cleared, group, rows, jobs)
        tl.store(own + offsets, 0.0, (offsets < BLOCK * SUMS_DIM) & is_ours)


@triton.jit(do_not_specialize=SIZES)
def statistics_from_scores(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    d_out: Matrices,
    d_lse: tl.tuple,
    sinks: tl.tuple,
    d_sinks: tl.tuple,
    statistics: tl.tensor,
    work_list: tl.tensor,
    columns: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    C: tl.constexpr,
) -> None:
    """delta = rowsum(P ∘ dP), at the cost of two more products."""
    work = program_work(work_list, heads, (heads, rows, rows, columns), C.block_m)
    if work.rows == 0:
        return
    band = band_of(work.rows, work.columns, behind, ahead)
    batch, head, first = work.row_batch, work.head, work.first
    queries = first + tl.arange(0, C.block_m)
    q_block = load_block(q, batch, head, first, work.rows, C.block_m, C.dim)
    d_out_block = load_block(d_out, batch, head, first, work.rows, C.block_m, C.value_dim)
    m = tl.full([C.block_m], NO_MAXIMUM, tl.float32)
    l = tl.zeros([C.block_m], tl.float32)
    delta = tl.zeros([C.block_m], tl.float32)
    factor, kv_batch, kv_head = score_factor(scale, cap), work.column_batch, head // group
    begin, _, _, end = column_blocks(band, first, first + C.block_m - 1, C.block_n)
    end = tl.where(first < work.rows, end, 0)
    for key in tl.range(begin * C.block_n, end * C.block_n, C.block_n):
        k_block = load_block(k, kv_batch, kv_head, key, work.columns, C.block_n, C.dim)
        products = tl.dot(q_block, k_block.T, input_precision="ieee")
        seen = visible(band, queries, key, tl.arange(0, C.block_n))
        scores = to_scores(products, scale, cap, ROUGH=C.rough_tanh)
        exponents = tl.where(seen, scores * factor, -float("inf"))
        m, carry = raise_shift(exponents, m, 1.0)
        p = weigh(exponents, m, 1.0)
        v_block = load_block(v, kv_batch, kv_head, key, work.columns, C.block_n, C.value_dim)
        d_p = tl.dot(d_out_block, v_block.T, input_precision="ieee")
        l = l * carry + tl.sum(p, 1)
        delta = delta * carry + tl.sum(p * d_p, 1)
    if sinks is not None:
        m, l, carry = add_sink(m, l, load_sinks(sinks, head, queries < work.rows))
        delta *= carry
    shift, weight = tl.where((l == 0) | (queries >= work.rows), float("inf"), m), reciprocal(l)
    _store(statistics, d_lse, sinks, d_sinks, work, queries, (shift, delta * weight, weight))
    tl.store(statistics + plane(work, head, work.rows, WEIGHT) + queries, weight)


def needs_scores(problem: Problem) -> bool:
    """Whether the rounding of the saved O and lse would show in the gradients.

    It does in fp32, and in a row of few keys, where dP and delta nearly cancel.
    """
    return problem.dtype == torch.float32 or problem.keys_a_row <= FEW_KEYS


def score_tiles(problem: Problem) -> Tiles:
    """The tiles of all three kernels, when the statistics come from the scores."""
    block = 32 if problem.row_bytes <= 512 else 16
    return Tiles(block, block, num_warps=8 if problem.padded_dim > 64 else 4, num_stages=1)


def scratch_rows(problem: Problem, q: Tensor, extras: Extras) -> int:
    tile: int = BACKWARD_ROWS.value
    if extras.cu_seqlens_q is None:
        return problem.batch * problem.heads * cdiv(problem.q_len, tile) * tile
    return problem.heads * (q.shape[0] // tile + extras.cu_seqlens_q.shape[0] + 1) * tile


def count_keys(problem: Problem, k: Tensor) -> int:
    """Of each request in a dense batch."""
    return 0 if problem.packed else k.shape[2]


def plan_tilings(
    problem: Problem, hardware: Hardware, key_heads: int
) -> Callable[[Saved, Extras], tuple[Tiling, Tiling]]:
    """Of the queries, and of the keys."""
    tile = BACKWARD_ROWS.value
    if not problem.packed:
        queries = Tiling(None, problem.batch * problem.heads * cdiv(problem.q_len, tile))
        heads = problem.batch * key_heads
        return lambda saved, _: (queries, Tiling(None, heads * cdiv(saved.k.shape[2], tile)))
    config = {"tile": tile, "block": tile}
    list_queries = plan_work_list(problem, hardware, problem.heads, config)
    list_keys = plan_work_list(problem, hardware, key_heads, config | {"keys_are_rows": True})
    return lambda saved, extras: (
        Tiling(*list_queries(saved.q, saved.k, extras)),
        Tiling(*list_keys(saved.q, saved.k, extras)),
    )


def plan_statistics(
    problem: Problem, hardware: Hardware, sums_dim: int = 0, clearing: tuple[int, int] = (0, 0)
) -> Callable[..., Tensor]:
    """`clearing` is the heads in a job, and the jobs to clear, if there are counters for it."""
    new_scratch = scratch_on(problem.device)
    tiles, uses_scores = score_tiles(problem), needs_scores(problem)
    matrices = STRIDED["packed" if problem.packed else "dense"]
    programs_a_tile = BACKWARD_ROWS.value // (tiles.block_m if uses_scores else BLOCK.value)
    if uses_scores:
        launch = Launch(
            statistics_from_scores,
            [matrices] * 4 + [strided] * 3 + [pointer] * 2,
            problem.heads,
            problem.group,
            problem.q_len,
            *reach_of(problem),
            problem.scale_log2,
            problem.cap_log2,
            Config.of(problem, hardware, tiles),
            num_warps=tiles.num_warps,
            num_stages=tiles.num_stages,
        )
    else:
        operands = [matrices] * 2 + [strided] * 4 + [pointer] * 4
        sizes = problem.heads, problem.q_len, *clearing, problem.value_dim, sums_dim
        overlap = hardware.overlaps_launches
        launch = Launch(
            statistics_from_output, operands, *sizes, overlap, launch_pdl=overlap and problem.packed
        )

    def run(
        saved: Saved,
        extras: Extras,
        gradients: Gradients,
        queries: Tiling,
        sums: tuple[Tensor | None, Tensor | None] = (None, None),
    ) -> Tensor:
        q, k, v, out, d_out, lse, d_lse = saved
        statistics = new_scratch(scratch_rows(problem, q, extras) * PLANES.value, torch.float32)
        shared = (d_lse, extras.sinks, gradients.sinks_by_row, statistics, queries.work_list)
        programs = queries.tiles * programs_a_tile
        if uses_scores:
            launch(programs, (q, k, v, d_out, *shared), count_keys(problem, k))
        else:
            launch(programs, (out, d_out, lse, *shared, *sums))
        return statistics

    return run
