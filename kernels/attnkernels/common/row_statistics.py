"""What the backward pass needs to know of each query's row of P.

P = 2^(score · factor - shift),  dS = P ∘ (dP - delta).

`portable/from_scores.py` finds them more exactly, and with two more.

Each head of each request has a plane of each, padded to whole tiles. Padding, and rows that see no
key, have a shift of +inf, so their P is 0 with no mask.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.blocks import Matrices, by_row, load_block, padded
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.rough_rows import SEARCHES, search_rows
from attnkernels.common.softmax import LN_2, load_sinks
from attnkernels.common.work import BACKWARD_ROWS, Work, padded_length, program_work, scratch_row
from attnkernels.common.work_list import plan_work_list
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import STRIDED, pointer, strided
from attnkernels.problem import Extras, Gradients, Problem, Saved, cdiv
from attnkernels.replay import scratch_on

Backward = Callable[[Saved, Extras, Gradients], None]

SHIFT, DELTA, WEIGHT, ANCHOR, PLANES = (tl.constexpr(index) for index in range(5))
BLOCK = tl.constexpr(32)
MOST_SWEEPS = tl.constexpr(4)  # of the Hopper kernel, which each count the tickets that they draw


class Tiling(NamedTuple):
    """The tiles of a call's queries, or of its keys."""

    work_list: Tensor | None
    tiles: int  # at most


@triton.jit
def plane(work: Work, head: tl.tensor, queries: tl.tensor, index: tl.constexpr) -> tl.tensor:
    """The offset of one statistic of one head, in a request with this many queries."""
    return scratch_row(work, head, queries) * PLANES + index * padded_length(queries) + SEARCHES


@triton.jit
def load_d_lse(d_lse: tl.tuple, work: Work, queries: tl.tensor) -> tl.tensor:
    if d_lse is None:
        gradient = 0.0
    else:
        gradient = tl.load(
            by_row(d_lse, work.row_batch, work.head, queries), queries < work.rows, 0
        )
    return gradient


@triton.jit
def store_planes(statistics: tl.tensor, work: Work, queries: tl.tensor, planes: tl.tuple) -> None:
    for index in tl.static_range(len(planes)):
        tl.store(statistics + plane(work, work.head, work.rows, index) + queries, planes[index])


@triton.jit
def store_d_sinks(
    d_sinks: tl.tuple, work: Work, queries: tl.tensor, p: tl.tensor, delta: tl.tensor
) -> None:
    """dS, for a key whose value is 0."""
    tl.store(by_row(d_sinks, work.row_batch, work.head, queries), -p * delta, queries < work.rows)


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
    tickets: tl.tensor,
    capacity: tl.tensor,  # of lse
    heads: tl.tensor,
    rows: tl.tensor,
    group: tl.tensor,
    jobs: tl.tensor,
    DIM: tl.constexpr,
    SUMS_DIM: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """delta = rowsum(dO ∘ O). Also clears `d_q_sums` and `tickets`."""
    let_the_next_start(OVERLAP)
    wait_for_the_last(OVERLAP and work_list is not None)
    if tickets is not None:
        tl.store(tickets + tl.arange(0, MOST_SWEEPS), 0, tl.program_id(0) == 0)
    search_rows(lse[0], capacity, statistics)
    work = program_work(work_list, heads, (heads, rows, rows, 0), BLOCK)
    if work.rows == 0:
        return
    batch, head, first = work.row_batch, work.head, work.first
    queries = first + tl.arange(0, BLOCK)
    out_block = load_block(out, batch, head, first, work.rows, BLOCK, DIM).to(tl.float32)
    d_out_block = load_block(d_out, batch, head, first, work.rows, BLOCK, DIM).to(tl.float32)
    row_lse = tl.load(by_row(lse, batch, head, queries), queries < work.rows, -float("inf"))
    shift = tl.where(row_lse == -float("inf"), float("inf"), tl.div_rn(row_lse, LN_2))
    delta = tl.sum(out_block * d_out_block, 1) - load_d_lse(d_lse, work, queries)
    store_planes(statistics, work, queries, (shift, delta))
    if sinks is not None:
        share = tl.exp2(load_sinks(sinks, head, queries < work.rows) - shift)
        store_d_sinks(d_sinks, work, queries, share, delta)
    if d_q_sums is not None:
        own = d_q_sums + (scratch_row(work, head, work.rows) + first) * SUMS_DIM
        offsets = tl.arange(0, BLOCK * padded(SUMS_DIM))
        is_ours = True if cleared is None else _start_clearing(cleared, group, rows, jobs)
        tl.store(own + offsets, 0.0, (offsets < BLOCK * SUMS_DIM) & is_ours)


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


def new_statistics(problem: Problem) -> Callable[[Tensor, Extras], Tensor]:
    new_scratch = scratch_on(problem.device)
    return lambda q, extras: new_scratch(
        scratch_rows(problem, q, extras) * PLANES.value + SEARCHES.value, torch.float32
    )


def plan_statistics(
    problem: Problem, hardware: Hardware, sums_dim: int = 0, clearing: tuple[int, int] = (0, 0)
) -> Callable[..., Tensor]:
    """`clearing` is the heads in a job, and the jobs to clear, if there are counters for it."""
    matrices, overlap = STRIDED["packed" if problem.packed else "dense"], hardware.overlaps_launches
    launch = Launch(
        statistics_from_output,
        [matrices] * 2 + [strided] * 4 + [pointer] * 5,
        problem.heads,
        problem.q_len,
        *clearing,
        problem.value_dim,
        sums_dim,
        overlap,
        launch_pdl=overlap and problem.packed,
    )
    allocate = new_statistics(problem)

    def run(
        saved: Saved,
        extras: Extras,
        gradients: Gradients,
        queries: Tiling,
        sums: tuple[Tensor | None, ...] = (None, None, None),
    ) -> Tensor:
        q, _, _, out, d_out, lse, d_lse = saved
        statistics = allocate(q, extras)
        by_row = (lse, d_lse, extras.sinks, gradients.sinks_by_row)
        programs = queries.tiles * BACKWARD_ROWS.value // BLOCK.value
        launch(programs, (out, d_out, *by_row, statistics, queries.work_list, *sums), lse.numel())
        return statistics

    return run
