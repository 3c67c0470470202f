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
from attnkernels.hardware import hardware_of
from attnkernels.operands import broadcast
from attnkernels.problem import cdiv

AT_ONCE = tl.constexpr(128)  # blocks of one row


@triton.jit
def _as_words(seen: tl.tensor) -> tl.tensor:
    """The inverse of `bit_of`."""
    by_thread = seen.to(tl.int32).reshape(MASK_BLOCK, MASK_BLOCK // 8, WORDS, 2)
    bits = tl.arange(0, MASK_BLOCK // 8)[None, :, None, None] * 2 + tl.arange(0, 2)
    return tl.sum(tl.sum(by_thread << bits, 3), 1)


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
    """An axis of size 1 has a stride of 0, so it fills its blocks."""
    index = tl.program_id(0).to(tl.int64)
    across, down = tl.cdiv(keys, MASK_BLOCK), tl.cdiv(queries, MASK_BLOCK)
    head, offsets = index // across // down, tl.arange(0, MASK_BLOCK)
    rows = (index // across % down * MASK_BLOCK + offsets)[:, None]
    columns = (index % across * MASK_BLOCK + offsets)[None, :]
    inside = (rows * (queries > 1) < queries) & (columns * (keys > 1) < keys)
    start = seen + head // heads * strides[0] + head % heads * strides[1]
    block = tl.load(start + rows * strides[2] + columns * strides[3], inside, 0) != 0
    found = tl.max(block.to(tl.int32)) - tl.max((inside & ~block).to(tl.int32))
    slot = tl.where(found > 0, FULL, EMPTY)
    if found == 0:
        slot = tl.atomic_add(count, 1, sem="relaxed")
        if slot < room:
            own = bits + slot.to(tl.int64) * (2 * MASK_BLOCK * WORDS)
            own += offsets[:, None] * WORDS + tl.arange(0, WORDS)[None, :]
            tl.store(own, _as_words(block))
            tl.store(own + MASK_BLOCK * WORDS, _as_words(block.T))
    tl.store(slots + (head * all_down + first) * across + index % (down * across), slot)


@triton.jit(do_not_specialize=("rows", "columns", "row_stride", "column_stride", "side"))
def list_row(
    slots: tl.tensor,
    lists: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    side: tl.tensor,
) -> None:
    index, width, count = tl.program_id(0).to(tl.int64), columns + 1, 0
    own = slots + index // rows * rows * columns + index % rows * row_stride
    fields = lists + index * LIST_FIELDS * width
    for start in range(0, columns, AT_ONCE):
        blocks = start + tl.arange(0, AT_ONCE)
        slot = tl.load(own + blocks * column_stride, blocks < columns, EMPTY)
        is_listed = slot != EMPTY
        ranks = count + tl.cumsum(is_listed.to(tl.int32), 0)
        tl.store(fields + RANKS * width + blocks + 1, ranks, blocks < columns)
        tl.store(fields + BLOCKS * width + ranks - 1, blocks, is_listed)
        slot = tl.where(slot == FULL, FULL, 2 * slot + side)
        tl.store(fields + SLOTS * width + ranks - 1, slot, is_listed)
        count = tl.max(ranks)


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
    with torch.cuda.device(seen.get_device()):
        sort_block[(programs,)](seen, *blocks, *place, strides, *seen.shape[1:], num_warps=8)


def new_lists(slots: Tensor) -> Tensor:
    """Zeros, so that even a row with no blocks has a first one that can be read."""
    return slots.new_zeros(*slots.shape[:3], LIST_FIELDS.value, slots.shape[3] + 1)


def list_blocks(slots: Tensor) -> tuple[Tensor, Tensor]:
    """By query and by key. `slots` is contiguous, and holds FULL, EMPTY or a block's slot."""
    both = []
    for side, own in enumerate((slots, slots.mT)):
        lists, sizes = new_lists(own), (*own.shape[2:], *own.stride()[2:])
        with torch.cuda.device(slots.get_device()):
            list_row[(own.shape[:3].numel(),)](own, lists, *sizes, side, num_warps=1)
        order = lists[..., RANKS.value, -1].argsort(stable=True, descending=side == 1)
        lists[..., SLOTS.value, -1] = order
        both.append(lists)
    return both[0], both[1]
