"""The forward pass for a few queries, where reading K and V is all the cost.

The queries of all heads that share a key/value head form one block, so K and V are read once.
The keys are split to fill the card, and the parts merged by their log-sum-exps.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from attnkernels.common.band import Band, band_of, column_blocks
from attnkernels.common.softmax import NO_MAXIMUM, log_sum_exp, reciprocal
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.portable.blocks import Matrices, load_rows, padded, store_rows
from attnkernels.portable.forward import Config, attend, operand
from attnkernels.problem import Problem
from attnkernels.tiles import Tiles

MOST_QUERIES = 32
MOST_SPLITS = 128
FEWEST_KEYS_A_SPLIT = 256


@triton.jit(do_not_specialize=SIZES)
def portable_decode(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    out: Matrices,
    lse: tl.tensor,
    parts: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    splits: tl.tensor,
    scale: tl.tensor,
    EARLY_MERGE: tl.constexpr,
    C: tl.constexpr,
) -> None:
    if EARLY_MERGE:
        gdc_launch_dependents()
    band = Band(rows, columns, low, high)
    tiles = tl.cdiv(group * rows, C.block_m)
    tile, rest = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    split, flat_kv_head = rest % splits, rest // splits
    batch, kv_head = flat_kv_head // (heads // group), flat_kv_head % (heads // group)
    packed = tile * C.block_m + tl.arange(0, C.block_m)
    valid = packed < group * rows
    q_heads, queries = kv_head * group + packed // rows, packed % rows

    begin, clear_begin, clear_end, end = column_blocks(band, 0, rows - 1, C.block_n)
    share = tl.cdiv(end - begin, splits)
    start = tl.minimum(begin + split * share, end)
    stop = tl.minimum(start + share, end)
    clear_begin = tl.minimum(tl.maximum(clear_begin, start), stop)
    clear_end = tl.minimum(tl.maximum(clear_end, start), stop)

    q_block = load_rows(q, batch, q_heads, queries, valid, C.dim)
    keys, blocks = (k, v, batch, kv_head), (start, clear_begin, clear_end, stop)
    acc, m, l = attend((q_block, queries, band, scale), keys, blocks, C)
    flat_rows = flat_kv_head.to(tl.int64) * group * rows + packed
    if parts is None:
        store_rows(out, batch, q_heads, queries, valid, acc * reciprocal(l)[:, None], C.dim)
        if lse is not None:
            tl.store(lse + flat_rows, log_sum_exp(m, l), valid)
    else:
        part = _part(parts, flat_rows * splits + split, C.dim)
        tl.store(part[:, None] + tl.arange(0, padded(C.dim))[None, :], acc, valid[:, None])
        tl.store(part + padded(C.dim), m, valid)
        tl.store(part + padded(C.dim) + 1, l, valid)


@triton.jit(do_not_specialize=SIZES)
def portable_merge(
    parts: tl.tensor,
    out: Matrices,
    lse: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    splits: tl.tensor,
    EARLY: tl.constexpr,
    SPLITS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """One row's output from its parts: the online softmax's step, taken over all at once."""
    flat_row = tl.program_id(0)
    valid = tl.arange(0, SPLITS) < splits
    part = _part(parts, flat_row.to(tl.int64) * splits + tl.arange(0, SPLITS), DIM)
    if EARLY:
        gdc_wait()
    accs = tl.load(part[:, None] + tl.arange(0, padded(DIM))[None, :], valid[:, None], other=0.0)
    ms = tl.load(part + padded(DIM), valid, other=NO_MAXIMUM)
    ls = tl.load(part + padded(DIM) + 1, valid, other=0.0)

    m = tl.max(ms, 0)
    carry = tl.exp2(ms - m)
    l = tl.sum(ls * carry, 0)
    merged = tl.sum(accs * carry[:, None], 0, keep_dims=True) * reciprocal(l)

    row = flat_row % rows + tl.arange(0, 1)
    store_rows(out, flat_row // rows // heads, flat_row // rows % heads, row, row >= 0, merged, DIM)
    if lse is not None:
        tl.store(lse + flat_row, log_sum_exp(m, l))


@triton.constexpr_function
def _part_size(dim: int) -> int:
    """A part is acc, m and l, padded so that the next one is aligned."""
    return int(padded(dim)) + 8


@triton.jit
def _part(parts: tl.tensor, index: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    return parts + index * _part_size(DIM)


def plan_decode(
    problem: Problem, hardware: Hardware, tiles: Tiles, k: Tensor, v: Tensor
) -> Callable[..., None]:
    tiles_a_group = triton.cdiv(problem.group * problem.q_len, tiles.block_m)
    programs = problem.batch * problem.kv_heads * tiles_a_group
    splits = _splits(problem, hardware, tiles, programs)
    # Where the GPU allows it, the merge is launched while the parts are computed, and waits there.
    early_merge = splits > 1 and hardware.capability >= (9, 0)
    as_k, as_v = (operand(like, tiles.block_n, problem, hardware) for like in (k, v))
    decode = Launch(
        portable_decode,
        programs * splits,
        (strided, as_k, as_v, strided, pointer, pointer),
        problem.heads,
        problem.group,
        *band_of(problem),
        splits,
        problem.scale_log2,
        early_merge,
        Config.of(problem, tiles, freeze_maximum=False),
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
    ).reporting(
        sums="o", resident="queries", block_m=tiles.block_m, block_n=tiles.block_n, packs_heads=True
    )
    if splits == 1:
        return lambda q, k, v, out, lse: decode(q, k, v, out, lse, None)

    rows = problem.batch * problem.heads * problem.q_len
    parts_size = rows * splits * _part_size(problem.head_dim)
    merge = Launch(
        portable_merge,
        rows,
        (pointer, strided, pointer),
        problem.heads,
        problem.q_len,
        splits,
        early_merge,
        triton.next_power_of_2(splits),
        problem.head_dim,
        launch_pdl=early_merge,
    )

    def run(q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None) -> None:
        parts = q.new_empty(parts_size, dtype=torch.float32)
        decode(q, k, v, None, None, parts)
        merge(parts, out, lse)

    return run


def _splits(problem: Problem, hardware: Hardware, tiles: Tiles, programs: int) -> int:
    pipeline_bytes = 2 * tiles.num_stages * tiles.block_n * problem.row_bytes
    at_once = max(hardware.shared_bytes // pipeline_bytes, 1)
    to_fill_the_card = at_once * hardware.multiprocessors // programs
    return max(min(to_fill_the_card, problem.keys_a_row // FEWEST_KEYS_A_SPLIT, MOST_SPLITS), 1)
