"""Splitting a tile's keys to fill the card: what each split stores, and how they are merged."""

import triton
import triton.language as tl

from attnkernels.common.blocks import Matrices, by_row, padded, store_rows
from attnkernels.common.overlap import wait_for_the_last
from attnkernels.common.softmax import NO_MAXIMUM, log_sum_exp, reciprocal
from attnkernels.common.work import MERGES, PIECES, Work, forward_work, listed_work
from attnkernels.launch import SIZES

# Floats after acc. All are written, as L2 completes a partly written sector from DRAM.
TAIL = tl.constexpr(8)
MANY_SPLITS = tl.constexpr(16)


@triton.constexpr_function
def partial_size(dim: int) -> int:
    """A row's partial result is acc, m and l, padded so that the next one is aligned."""
    return int(padded(dim)) + int(TAIL.value)


@triton.jit
def rows_merged_at_once(splits: tl.tensor, USUAL: tl.constexpr) -> tl.tensor:
    """In a packed batch. Each turn of a merge waits for L2, so many splits must go in few turns."""
    return tl.where(splits > MANY_SPLITS, 1, USUAL)


@triton.jit
def own_partials(
    partials: tl.tensor, work: Work, heads: tl.tensor, queries: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    index = work.scratch + (heads * work.rows + queries) * work.splits + work.split
    return partials + index.to(tl.int64) * partial_size(DIM)


@triton.jit
def store_shift_and_sum(
    partial: tl.tensor,
    m: tl.tensor,
    l: tl.tensor,
    valid: tl.tensor,
    columns: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    """`columns` counts to TAIL along a row. The rest have a value for each row, as a column."""
    tl.store(partial + padded(DIM) + columns, tl.where(columns == 0, m, l), valid)


@triton.jit
def _merge_rows(
    partials: tl.tensor,
    out: Matrices,
    lse: tl.tuple,
    work: Work,
    heads: tl.tensor,
    ROWS: tl.constexpr,
    SPLITS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """The online softmax's step, with a split in place of a key."""
    flat_rows = work.first + tl.arange(0, ROWS)
    valid = flat_rows < heads * work.rows
    own_heads, queries = flat_rows // work.rows, flat_rows % work.rows
    firsts = own_partials(partials, work, own_heads, queries, DIM)
    acc, l = tl.zeros([ROWS, padded(DIM)], tl.float32), tl.zeros([ROWS], tl.float32)
    m = l + NO_MAXIMUM
    for start in range(0, work.splits, SPLITS):
        splits = start + tl.arange(0, SPLITS)
        partial = firsts[:, None] + (splits * partial_size(DIM))[None, :]
        stored = valid[:, None] & (splits < work.splits)[None, :]
        columns = tl.arange(0, padded(DIM))[None, None, :]
        accs = tl.load(partial[:, :, None] + columns, stored[:, :, None], 0.0)
        ms = tl.load(partial + padded(DIM), stored, NO_MAXIMUM)
        ls = tl.load(partial + padded(DIM) + 1, stored, 0.0)
        m_new = tl.maximum(m, tl.max(ms, 1))
        carry, weights = tl.exp2(m - m_new), tl.exp2(ms - m_new[:, None])
        acc = acc * carry[:, None] + tl.sum(accs * weights[:, :, None], 1)
        m, l = m_new, l * carry + tl.sum(ls * weights, 1)
    store_rows(out, work.row_batch, own_heads, queries, valid, acc * reciprocal(l)[:, None], DIM)
    if lse is not None:
        tl.store(by_row(lse, work.row_batch, own_heads, queries), log_sum_exp(m, l), valid)


@triton.jit(do_not_specialize=SIZES)
def merge_splits(
    partials: tl.tensor,
    out: Matrices,
    lse: tl.tuple,
    work_list: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    splits: tl.tensor,
    ROWS: tl.constexpr,
    SPLITS: tl.constexpr,
    DIM: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    own, step = tl.program_id(0), tl.num_programs(0)
    if work_list is None:
        end = step
    else:  # the list is ready: the kernel that we overlap has waited for it
        own += tl.load(work_list + PIECES)
        end = tl.load(work_list + PIECES) + tl.load(work_list + MERGES)
    # A first turn with no rows fetches the code from DRAM, while the kernel before still runs.
    start = tl.where(own < end, own - step, own) if OVERLAP else own
    for index in range(start, end, step):
        if work_list is None:
            programs = tl.cdiv(heads * rows, ROWS)
            work = forward_work(own // programs, 0, own % programs * ROWS, (heads, rows, 0, splits))
        else:
            work = listed_work(work_list, tl.maximum(tl.cast(index, tl.int32), own), True)
        own_heads = tl.where(index < own, 0, heads)
        if work_list is not None and rows_merged_at_once(work.splits, ROWS) == 1:
            _merge_rows(partials, out, lse, work, own_heads, 1, ROWS * SPLITS, DIM)
        else:
            _merge_rows(partials, out, lse, work, own_heads, ROWS, SPLITS, DIM)
        wait_for_the_last(OVERLAP)
    wait_for_the_last(OVERLAP)
