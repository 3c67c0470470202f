"""Lists the work in a packed batch, on the device, so that the host never reads a length.

The requests with the longest tiles come first, and a tile that would hold up the card is split.
Rows that belong to no request are listed as two requests that see nothing, and so get zeros.
Lengths that make no sense are clipped, so that they give wrong values and not wrong addresses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import band_of, clip, column_blocks, reach_of
from attnkernels.common.overlap import let_the_next_start, wait_for_the_last
from attnkernels.common.splits import rows_merged_at_once
from attnkernels.common.work import BACKWARD_ROWS, FIELDS, MERGES, PIECES, RECORD, TAKEN
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Constants, Launch
from attnkernels.operands import pointer, strided
from attnkernels.problem import Extras, Problem
from attnkernels.replay import scratch_on
from attnkernels.tiles import has_few_rows

PIECES_A_WORKER = tl.constexpr(3)  # at least, where splitting can make them
GAIN_WORTH_SPLITTING = tl.constexpr(1.15)
MANY_SHARES = tl.constexpr(4)  # from here on, a piece exceeds a share by at most a quarter
NEVER_SPLIT_KEYS = 1024
HEADS_IN_L2 = tl.constexpr(8)
AT_ONCE = tl.constexpr(128)


@dataclass(frozen=True)
class Config(Constants):
    tile: int  # a tile's rows of one head
    block: int  # columns
    pack: int = 1
    merged_rows: int = 0  # by one program of the merge; 0 for the backward pass, which never splits
    keys_are_rows: bool = False  # such a list follows that of the queries, and runs beside it
    overlap: bool = False
    merges_fast: bool = False  # as rows of up to 128 columns do


class Requests(NamedTuple):
    row_start: Any
    rows: Any
    column_start: Any
    columns: Any
    tiles: Any  # of one head
    blocks: Any  # of the longest tile
    is_sloped: Any  # as in a causal prefill: its short tiles fill the gaps that the long ones leave


@triton.jit
def _span(starts: tl.tuple, requests: tl.tensor, batch: tl.tensor, total: tl.tensor) -> tl.tuple:
    """Requests -1 and `batch` are what lies before the first, and after the last."""
    here = starts[0] + requests * starts[1]
    start = tl.load(here, (requests >= 0) & (requests <= batch), 0)
    stop = tl.load(here + starts[1], requests < batch, 0)
    start, stop = clip(start, total), tl.where(requests == batch, total, stop)
    return start, clip(stop - start, total - start)


@triton.jit
def _measure(requests: tl.tensor, lengths: tl.tuple, reach: tl.tuple, C: tl.constexpr) -> Requests:
    row_starts, column_starts, kv_lens, batch, all_rows, most_columns = lengths
    real = (requests >= 0) & (requests < batch)
    row_start, rows = _span(row_starts, requests, batch, all_rows)
    if kv_lens is None:
        column_start, columns = _span(column_starts, requests, batch, most_columns)
    else:
        column_start = requests
        columns = clip(tl.load(kv_lens[0] + requests * kv_lens[1], real, 0), most_columns)
    columns, tiles = tl.where(real, columns, 0), tl.cdiv(rows, C.tile)
    first = 0 if C.keys_are_rows else tl.maximum(rows - C.tile, 0)
    band = band_of(rows, columns, reach[0], reach[1])
    begin, _, _, end = column_blocks(band, first, first + C.tile - 1, C.block)
    is_sloped = (tiles > 2) & (begin == 0) & (band.high + C.tile < end * C.block // 2)
    return Requests(row_start, rows, column_start, columns, tiles, end - begin, is_sloped)


@triton.jit
def _fair_blocks(
    lengths: tl.tuple, reach: tl.tuple, head_tiles: tl.tensor, workers: tl.tensor, C: tl.constexpr
) -> tl.tuple:
    """The most that a piece should have, and each worker's share of all of them."""
    blocks, most = tl.zeros([AT_ONCE], tl.int64), tl.full([AT_ONCE], 1, tl.int32)
    for start in range(-1, lengths[3] + 1, AT_ONCE):
        requests = _measure(start + tl.arange(0, AT_ONCE), lengths, reach, C)
        tiles = tl.where(requests.is_sloped, requests.tiles // 2 + 1, requests.tiles)
        blocks += tiles.to(tl.int64) * requests.blocks
        most = tl.maximum(most, tl.where((tiles > 0) & ~requests.is_sloped, requests.blocks, 0))
    share, longest = (tl.sum(blocks) * head_tiles).to(tl.float32) / workers, tl.max(most)
    # To the interpreter a constexpr times a tensor is a constexpr, which triton 3.8 cannot compare.
    is_even = tl.ceil(share / longest) * longest <= GAIN_WORTH_SPLITTING.value * share
    fair = tl.where(is_even, longest, tl.ceil(share / PIECES_A_WORKER).to(tl.int32))
    return fair, tl.ceil(share).to(tl.int32)


@triton.jit
def _cut(requests: Requests, limits: tl.tuple, heads: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Into how many splits, and the scratch rows and programs that merging them takes."""
    if C.merged_rows == 0:
        splits, scratch_rows, merges = 1, 0, 0
    else:
        fair_blocks, share, longest = limits
        # A split writes its rows in fp32, so the more it has, the longer it must be.
        fewest = (256 + 16 * C.pack * tl.minimum(requests.rows, C.tile)) // C.block + 1
        if C.merges_fast:  # idle workers then take shorter splits, until merging is the slower part
            shortest = 256 // C.block + tl.sqrt(requests.blocks.to(tl.float32) / 2).to(tl.int32)
            fewest = tl.minimum(fewest, tl.maximum(share, shortest))
        most = tl.where(requests.is_sloped, share + fewest, tl.maximum(fair_blocks, fewest))
        splits = tl.cdiv(requests.blocks, most)
        # A tile that is work for many workers gives each one piece, and so has fewer to merge.
        whole_shares = requests.blocks // tl.maximum(share, most)
        splits = tl.where(whole_shares >= MANY_SHARES, whole_shares, splits)
        # The scratch tensor has room only for requests as long as were announced.
        splits = tl.where(requests.rows <= longest, tl.maximum(splits, 1), 1)
        merged = tl.where(splits > 1, heads * requests.rows, 0)
        scratch_rows = merged * splits
        merges = tl.cdiv(merged, rows_merged_at_once(splits, C.merged_rows))
    return splits, scratch_rows, merges


@triton.jit
def _write(work_list: tl.tensor, indices: tl.tensor, valid: tl.tensor, fields: tl.tuple) -> None:
    records = work_list + (indices.to(tl.int64) + 1) * RECORD
    for field in tl.static_range(FIELDS):
        tl.store(records + field, fields[field], valid)


@triton.jit(do_not_specialize=SIZES)
def list_work(
    row_starts: tl.tuple,
    column_starts: tl.tuple,
    kv_lens: tl.tuple,
    work_list: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    capacity: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    workers: tl.tensor,
    longest: tl.tensor,
    behind: tl.tensor,
    ahead: tl.tensor,
    C: tl.constexpr,
) -> None:
    """A program for each request. Each reads all the lengths, to find its own place."""
    let_the_next_start(C.overlap)
    lengths, reach = (row_starts, column_starts, kv_lens, batch, rows, columns), (behind, ahead)
    head_tiles = heads // group * tl.cdiv(group, C.pack)
    request = tl.program_id(0) - 1
    own = _measure(request, lengths, reach, C)
    lanes = tl.arange(0, AT_ONCE)

    fair = _fair_blocks(lengths, reach, head_tiles, workers, C) if C.merged_rows else (0, 0)
    limits = fair + (longest,)

    zeros = tl.zeros([AT_ONCE], tl.int32)
    pieces, merges, pieces_before, merges_before, scratch_before = zeros, zeros, zeros, zeros, zeros
    for start in range(-1, batch + 1, AT_ONCE):
        others = _measure(start + lanes, lengths, reach, C)
        their_splits, their_scratch, their_merges = _cut(others, limits, heads, C)
        their_pieces = others.tiles * head_tiles * their_splits
        earlier = tl.where(others.blocks == own.blocks, start + lanes < request, False)
        earlier |= others.blocks > own.blocks
        pieces += their_pieces
        merges += their_merges
        pieces_before += tl.where(earlier, their_pieces, 0)
        merges_before += tl.where(earlier, their_merges, 0)
        scratch_before += tl.where(earlier, their_scratch, 0)
    all_pieces = tl.minimum(tl.sum(pieces), capacity)
    if request < 0:
        tl.store(work_list + TAKEN, 0)
        tl.store(work_list + PIECES, all_pieces)
        tl.store(work_list + MERGES, tl.minimum(tl.sum(merges), capacity - all_pieces))

    splits, _, own_merges = _cut(own, limits, heads, C)
    if C.merged_rows > 0:
        scratch = tl.sum(scratch_before)
    else:
        first_query = own.column_start if C.keys_are_rows else own.row_start
        scratch = (first_query // BACKWARD_ROWS + request + 1) * BACKWARD_ROWS
    spans = (own.row_start, own.column_start, own.rows, own.columns)

    place, pieces_a_head = tl.sum(pieces_before), own.tiles * splits
    for start in range(0, head_tiles * pieces_a_head, AT_ONCE):
        # A few heads and one split at a time, so that their columns stay in L2; long tiles first.
        index = start + lanes
        first_head = index // (HEADS_IN_L2 * pieces_a_head) * HEADS_IN_L2
        width = tl.maximum(tl.minimum(head_tiles - first_head, HEADS_IN_L2), 1)
        within = index - first_head * pieces_a_head
        tile, split = within // width % own.tiles, within // width // own.tiles
        first = (tile if C.keys_are_rows else own.tiles - 1 - tile) * C.tile
        piece = (first_head + within % width, first, split, splits, scratch)
        valid = (index < head_tiles * pieces_a_head) & (place + index < capacity)
        _write(work_list, place + index, valid, spans + piece)

    if C.merged_rows > 0:
        place = all_pieces + tl.sum(merges_before)
        for start in range(0, own_merges, AT_ONCE):
            index = start + lanes
            valid = (index < own_merges) & (place + index < capacity)
            merge = (0, index * rows_merged_at_once(splits, C.merged_rows), 0, splits, scratch)
            _write(work_list, place + index, valid, spans + merge)
    wait_for_the_last(C.overlap and C.keys_are_rows)  # so both lists are ready when this one is


def most_split_pieces(workers: int) -> int:
    """A split is at least half as long as a fair piece."""
    return 2 * PIECES_A_WORKER.value * workers


def may_split(problem: Problem) -> bool:
    """Short prompts are not worth the merge's launch. A cache that is decoded from may yet grow."""
    may_be_long = problem.keys_a_row > NEVER_SPLIT_KEYS or has_few_rows(problem)
    return may_be_long and not problem.batch_invariant


def plan_work_list(
    problem: Problem, hardware: Hardware, heads: int, config: dict[str, Any], workers: int = 1
) -> Callable[[Tensor, Tensor, Extras], tuple[Tensor, int]]:
    """The plan takes q, k and the lengths. It gives a list, and the most pieces that are in it."""
    tile, pack = config["tile"], config.get("pack", 1)
    merged_rows, keys_are_rows = config.get("merged_rows", 0), config.get("keys_are_rows", False)
    group = problem.group if merged_rows else 1
    head_tiles = heads // group * -(-group // pack)
    split_pieces = most_split_pieces(workers) if merged_rows else 0
    merges = split_pieces // 2 * (pack * min(tile, problem.q_len) // max(merged_rows, 1) + 1)
    launch = Launch(
        list_work,
        (strided, strided, strided, pointer),
        heads,
        group,
        workers,
        problem.q_len if may_split(problem) else 0,
        *(reach_of(problem).transposed() if keys_are_rows else reach_of(problem)),
        Config(**config, merges_fast=problem.value_dim <= 128, overlap=hardware.overlaps_launches),
        launch_pdl=hardware.overlaps_launches and keys_are_rows,
    )
    new_scratch = scratch_on(problem.device)

    def run(q: Tensor, k: Tensor, extras: Extras) -> tuple[Tensor, int]:
        *_, row_starts, column_starts, page_table, kv_lens = extras
        assert row_starts is not None
        batch, rows = row_starts.shape[0] - 1, q.shape[0]
        columns = k.shape[0] if page_table is None else page_table.shape[1] * k.shape[1]
        if keys_are_rows:
            row_starts, column_starts, rows, columns = column_starts, row_starts, columns, rows
        pieces = min(rows // tile + batch + 2, rows) * head_tiles + split_pieces
        capacity = pieces + merges
        work_list = new_scratch((capacity + 1) * RECORD.value, torch.int32)
        tensors = (row_starts, column_starts, kv_lens, work_list)
        launch(batch + 2, tensors, batch, rows, columns, capacity)
        return work_list, pieces

    return run
