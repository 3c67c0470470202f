"""Makes the lists and the bits that `mask_lists.py` reads, with no wait for the GPU."""

from collections.abc import Sequence
from typing import NamedTuple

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
from attnkernels.operands import broadcast
from attnkernels.problem import cdiv

AT_ONCE = tl.constexpr(128)  # blocks of one row
PACKED_AT_ONCE = tl.constexpr(32)  # rows of one block


@triton.jit
def _load_rows(
    seen: tl.tensor, strides: tl.tuple, sizes: tl.tuple, first: tl.tensor, ROWS: tl.constexpr
) -> tl.tensor:
    rows, columns = first + tl.arange(0, ROWS)[:, None], tl.arange(0, MASK_BLOCK)[None, :]
    places = seen + step(rows, strides[0]) + step(columns, strides[1])
    return (tl.load(places, (rows < sizes[0]) & (columns < sizes[1]), 0) != 0).to(tl.int32)


@triton.jit
def _store_words(words: tl.tensor, seen: tl.tensor, strides: tl.tuple, sizes: tl.tuple) -> None:
    """The inverse of `bit_of`. A few rows at a time, or its registers would slow every block."""
    bits = tl.arange(0, MASK_BLOCK // 8)[None, :, None, None] * 2 + tl.arange(0, 2)
    for first in range(0, MASK_BLOCK, PACKED_AT_ONCE):
        block = _load_rows(seen, strides, sizes, first, PACKED_AT_ONCE)
        by_thread = block.reshape(PACKED_AT_ONCE, MASK_BLOCK // 8, WORDS, 2)
        places = (first + tl.arange(0, PACKED_AT_ONCE))[:, None] * WORDS + tl.arange(0, WORDS)
        tl.store(words + places, tl.sum(tl.sum(by_thread << bits, 3), 1))


@triton.jit(do_not_specialize=("first", "all_down", "room"))
def sort_block(
    seen: tl.tensor,
    slots: tl.tensor,
    bits: tl.tensor,
    count: tl.tensor,
    first: tl.tensor,  # of the rows of blocks, in the whole mask
    all_down: tl.tensor,
    room: tl.tensor,
    strides: tl.tuple,
    heads: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
) -> None:
    """Along an axis of size 1, the stride is 0 and the size given is a block's."""
    across, down = tl.cdiv(keys, MASK_BLOCK), tl.cdiv(queries, MASK_BLOCK)
    head, within = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    row, column = within // across * MASK_BLOCK, within % across * MASK_BLOCK
    seen += step(head // heads, strides[0]) + step(head % heads, strides[1])
    seen += step(row, strides[2]) + step(column, strides[3])
    sizes = tl.minimum(queries - row, MASK_BLOCK), tl.minimum(keys - column, MASK_BLOCK)
    found = tl.sum(_load_rows(seen, strides[2:], sizes, 0, MASK_BLOCK))
    slot = tl.where(found > 0, FULL, EMPTY)
    if found > 0 and found < sizes[0] * sizes[1]:
        slot = tl.atomic_add(count, 1, sem="relaxed")
        if slot < room:
            own = bits + step(slot, 2 * MASK_BLOCK * WORDS)
            _store_words(own, seen, strides[2:], sizes)
            _store_words(
                own + MASK_BLOCK * WORDS, seen, (strides[3], strides[2]), (sizes[1], sizes[0])
            )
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
def list_row(slots: tl.tensor, lists: tl.tuple, down: tl.tensor, across: tl.tensor) -> None:
    by_key, head, row, _, columns, fields = _own_row(lists, down, across)
    width, count = columns + 1, 0
    own = slots + step(head, down) * across + step(row, tl.where(by_key, 1, across))
    fields += step(row, LIST_FIELDS * width)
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
def rank_row(lists: tl.tuple, down: tl.tensor, across: tl.tensor) -> None:
    """For `in_causal_order`: rows by their rising counts of blocks, and columns by falling ones."""
    by_key, _, row, rows, columns, first = _own_row(lists, down, across)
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


def sort_blocks(seen: Tensor, blocks: Blocks, first: int = 0) -> None:
    """`seen` holds the mask's rows from `first`, where a block starts."""
    hardware_of(seen.device)  # names a device that the kernels cannot use
    batch, heads, down, across = blocks.slots.shape
    programs = batch * heads * cdiv(seen.shape[2], MASK_BLOCK.value) * across
    place = first // MASK_BLOCK.value, down, len(blocks.bits)
    strides = broadcast(seen, None)[1:]
    sizes = [MASK_BLOCK.value if size == 1 else size for size in seen.shape[2:]]
    with torch.cuda.device(seen.get_device()):
        sort_block[(programs,)](seen, *blocks, *place, strides, heads, *sizes, num_warps=8)


def new_lists(slots: Tensor) -> Tensor:
    """Zeros, so that even a row with no blocks has a first one that can be read."""
    return slots.new_zeros(*slots.shape[:3], LIST_FIELDS.value, slots.shape[3] + 1)


def list_blocks(slots: Tensor) -> tuple[Tensor, Tensor]:
    """By query and by key. `slots` is contiguous, and holds FULL, EMPTY or a block's slot."""
    lists, (batch, heads, down, across) = (new_lists(slots), new_lists(slots.mT)), slots.shape
    programs = (batch * heads * (down + across),)
    with torch.cuda.device(slots.get_device()):
        list_row[programs](slots, lists, down, across, num_warps=1)
        rank_row[programs](lists, down, across, num_warps=1)
    return lists
