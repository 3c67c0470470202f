"""Makes the lists and the bits that `mask_lists.py` reads, with no wait for the GPU."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.mask_lists import (
    BLOCKS,
    EMPTY,
    FULL,
    LIST_FIELDS,
    MASK_BLOCK,
    RANKS,
    SLOTS,
    WORDS,
)
from attnkernels.common.pairs import step
from attnkernels.hardware import hardware_of
from attnkernels.launch import Launch, kinds_of, run_on
from attnkernels.operands import broadcast, pointer
from attnkernels.problem import cdiv

AT_ONCE = tl.constexpr(128)  # blocks of one row
PACKED_AT_ONCE = tl.constexpr(32)  # rows of one block
BYTE = 8


class Axis(NamedTuple):
    """Of one block. A cell is one byte of the mask."""

    stride: Any
    cells: Any
    places_a_cell: Any


@triton.jit
def _load_cells(
    seen: tl.tensor, down: Axis, across: Axis, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    places = seen + step(rows, down.stride) + step(columns, across.stride)
    return tl.load(places, (rows < down.cells) & (columns < across.cells), 0).to(tl.int32)


@triton.jit
def _store_words(words: tl.tensor, seen: tl.tensor, down: Axis, across: Axis) -> None:
    """The inverse of `bit_of`. A few rows at a time, or its registers would slow every block."""
    bits = tl.arange(0, MASK_BLOCK // 8)[None, :, None, None] * 2 + tl.arange(0, 2)
    columns = tl.arange(0, MASK_BLOCK)[None, :]
    for first in range(0, MASK_BLOCK, PACKED_AT_ONCE):
        rows = first + tl.arange(0, PACKED_AT_ONCE)[:, None]
        tall, wide = down.places_a_cell, across.places_a_cell
        cells = _load_cells(seen, down, across, rows // tall, columns // wide)
        block = cells >> (rows % tall + columns % wide) & 1
        by_thread = block.reshape(PACKED_AT_ONCE, MASK_BLOCK // 8, WORDS, 2)
        tl.store(
            words + rows * WORDS + tl.arange(0, WORDS), tl.sum(tl.sum(by_thread << bits, 3), 1)
        )


@triton.jit(do_not_specialize=("first", "all_down", "room", "heads", "rows"))
def sort_block(
    seen: tl.tuple,
    slots: tl.tensor,
    bits: tl.tensor,
    count: tl.tensor,
    first: tl.tensor,  # of the rows of blocks, in the whole mask
    all_down: tl.tensor,
    room: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    keys: tl.tensor,
    QUERIES_A_ROW: tl.constexpr,
) -> None:
    """Along an axis of size 1, the stride is 0 and the size given is a block's."""
    height: tl.constexpr = MASK_BLOCK // QUERIES_A_ROW
    across, down = tl.cdiv(keys, MASK_BLOCK), tl.cdiv(rows, height)
    head, within = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    row, column = within // across * height, within % across * MASK_BLOCK
    corner = seen[0] + step(head // heads, seen[1]) + step(head % heads, seen[2])
    corner += step(row, seen[3]) + step(column, seen[4])
    by_query = Axis(seen[3], tl.minimum(rows - row, height), QUERIES_A_ROW)
    by_key = Axis(seen[4], tl.minimum(keys - column, MASK_BLOCK), 1)
    offsets = tl.arange(0, height)[:, None], tl.arange(0, MASK_BLOCK)[None, :]
    found = tl.sum(_load_cells(corner, by_query, by_key, offsets[0], offsets[1]))
    slot = tl.where(found > 0, FULL, EMPTY)
    if found > 0 and found < by_query.cells * by_key.cells * (2**QUERIES_A_ROW - 1):
        slot = tl.atomic_add(count, 1, sem="relaxed")
        if slot < room:
            own = bits + step(slot, 2 * MASK_BLOCK * WORDS)
            _store_words(own, corner, by_query, by_key)
            _store_words(own + MASK_BLOCK * WORDS, corner, by_key, by_query)
    tl.store(slots + (step(head, all_down) + first) * across + within, slot)


@triton.jit
def _own_row(lists: tl.tuple, down: tl.tensor, across: tl.tensor) -> tl.tuple:
    """There is a program for each row of blocks of each head, and then for each column."""
    head, row = tl.program_id(0) // (down + across), tl.program_id(0) % (down + across)
    by_key = row >= down
    rows, columns = tl.where(by_key, across, down), tl.where(by_key, down, across)
    start = tl.where(by_key, lists[1], lists[0]) + step(head, rows) * LIST_FIELDS * (columns + 1)
    return by_key, head, row - by_key * down, rows, columns, start


@triton.jit(do_not_specialize=("down", "across"))
def list_row(
    slots: tl.tensor, by_queries: tl.tensor, by_keys: tl.tensor, down: tl.tensor, across: tl.tensor
) -> None:
    by_key, head, row, _, columns, fields = _own_row((by_queries, by_keys), down, across)
    width, count = columns + 1, 0
    own = slots + step(head, down) * across + step(row, tl.where(by_key, 1, across))
    fields += step(row, width * LIST_FIELDS)
    for start in range(0, width * LIST_FIELDS, AT_ONCE):  # even a row with no blocks is read
        places = start + tl.arange(0, AT_ONCE)
        tl.store(fields + places, 0, places < width * LIST_FIELDS)
    tl.debug_barrier()
    for start in range(0, columns, AT_ONCE):
        blocks = start + tl.arange(0, AT_ONCE)
        slot = tl.load(own + step(blocks, tl.where(by_key, across, 1)), blocks < columns, EMPTY)
        is_listed = slot != EMPTY
        ranks = count + tl.cumsum(is_listed.to(tl.int32), 0)
        tl.store(fields + RANKS * width + blocks + 1, ranks, blocks < columns)
        tl.store(fields + BLOCKS * width + ranks - 1, blocks, is_listed)
        slot = tl.where(slot == FULL, FULL, 2 * slot + by_key)
        tl.store(fields + SLOTS * width + ranks - 1, slot, is_listed)
        count = tl.max(ranks)


@triton.jit(do_not_specialize=("down", "across"))
def rank_row(by_queries: tl.tensor, by_keys: tl.tensor, down: tl.tensor, across: tl.tensor) -> None:
    """For `in_causal_order`: rows by their rising counts of blocks, and columns by falling ones."""
    by_key, _, row, rows, columns, first = _own_row((by_queries, by_keys), down, across)
    size, sign, rank = LIST_FIELDS * (columns + 1), tl.where(by_key, -1, 1), 0
    counts = first + RANKS * (columns + 1) + columns
    own = sign * tl.load(counts + step(row, size))
    for start in range(0, rows, AT_ONCE):
        others = start + tl.arange(0, AT_ONCE)
        theirs = sign * tl.load(counts + step(others, size), others < rows, 0)
        rank += tl.sum(((others < rows) & (theirs < own + (others < row))).to(tl.int32))
    tl.store(first + step(rank, size) + SLOTS * (columns + 1) + columns, row)


class Blocks(NamedTuple):
    slots: Tensor  # of each block: FULL, EMPTY, or where its bits are
    bits: Tensor  # by query and by key
    count: Tensor  # of the partial blocks. Those that find no room in `bits` are only counted


def new_blocks(sizes: Sequence[int], device: torch.device, room: int | None = None) -> Blocks:
    """By default with room for the bits of all."""
    down, across = (cdiv(size, MASK_BLOCK.value) for size in sizes[2:])
    slots = torch.empty(*sizes[:2], down, across, dtype=torch.int32, device=device)
    room = slots.numel() if room is None else min(room, slots.numel())
    return Blocks(
        slots, slots.new_empty(room, 2, MASK_BLOCK.value, WORDS.value), slots.new_zeros(1)
    )


@cache
def _sorting(queries_a_row: int, kind: Hashable) -> Launch:
    """`kind` is all that Triton compiles it for."""
    warps = 8 if queries_a_row == 1 else 4
    return Launch(sort_block, (broadcast, *[pointer] * 3), queries_a_row, num_warps=warps)


@cache
def _listing(device: int) -> tuple[Launch, Launch]:
    list_rows = Launch(list_row, [pointer] * 3, num_warps=1)
    return list_rows, Launch(rank_row, [pointer] * 2, num_warps=1)


def sort_blocks(seen: Tensor, blocks: Blocks, first: int = 0) -> None:
    """`seen` holds the mask's rows from `first`, where a block starts: as bools, or `in_bytes`."""
    hardware_of(seen.device)  # names a device that the kernels cannot use
    batch, heads, down, across = blocks.slots.shape
    queries_a_row = 1 if seen.dtype == torch.bool else BYTE
    height, (rows, keys) = MASK_BLOCK.value // queries_a_row, seen.shape[2:]
    programs = batch * heads * cdiv(rows, height) * across
    place = first // MASK_BLOCK.value, down, blocks.bits.shape[0]
    sizes = heads, height if rows == 1 else rows, MASK_BLOCK.value if keys == 1 else keys
    start, *strides = broadcast(seen, seen.data_ptr())
    kind = seen.get_device(), start % 16, kinds_of((*strides, sizes[2]))
    run_on(kind[0], _sorting(queries_a_row, kind), programs, (seen, *blocks), *place, *sizes)


def in_bytes(seen: Tensor) -> Tensor:
    """A row for each eight, with the first one in the lowest bit."""
    bits = torch.arange(BYTE, device=seen.device)[:, None]
    return (seen.unflatten(2, (-1, BYTE)).int() << bits.int()).sum(3, dtype=torch.int32).byte()


def new_lists(slots: Tensor) -> Tensor:
    return slots.new_empty(*slots.shape[:3], LIST_FIELDS.value, slots.shape[3] + 1)


def list_blocks(slots: Tensor) -> tuple[Tensor, Tensor]:
    """By query and by key. `slots` is contiguous, and holds FULL, EMPTY or a block's slot."""
    lists, (batch, heads, down, across) = (new_lists(slots), new_lists(slots.mT)), slots.shape
    programs, device = batch * heads * (down + across), slots.get_device()
    list_rows, rank_rows = _listing(device)
    run_on(device, list_rows, programs, (slots, *lists), down, across)
    run_on(device, rank_rows, programs, lists, down, across)
    return lists
