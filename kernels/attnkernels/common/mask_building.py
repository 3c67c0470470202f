"""Makes the lists and the bits that `mask_lists.py` reads, with no wait for the GPU."""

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
from attnkernels.problem import cdiv

AT_ONCE = tl.constexpr(128)  # blocks of one row


@triton.jit
def _as_words(seen: tl.tensor) -> tl.tensor:
    """The inverse of `bit_of`."""
    by_thread = seen.to(tl.int32).reshape(MASK_BLOCK, MASK_BLOCK // 8, WORDS, 2)
    bits = tl.arange(0, MASK_BLOCK // 8)[None, :, None, None] * 2 + tl.arange(0, 2)
    return tl.sum(tl.sum(by_thread << bits, 3), 1)


@triton.jit
def sort_block(
    seen: tl.tensor,
    kinds: tl.tensor,
    bits: tl.tensor,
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
    tl.store(kinds + index, tl.where(found == 0, 0, tl.where(found > 0, FULL, EMPTY)))
    if found == 0:
        places = offsets[:, None] * WORDS + tl.arange(0, WORDS)[None, :]
        tl.store(bits + 2 * index * MASK_BLOCK * WORDS + places, _as_words(block))
        tl.store(bits + (2 * index + 1) * MASK_BLOCK * WORDS + places, _as_words(block.T))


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


def new_blocks(seen: Tensor) -> tuple[Tensor, Tensor]:
    """Room for each block's kind, and for its bits by query and by key."""
    blocks = (*seen.shape[:2], *(cdiv(size, MASK_BLOCK.value) for size in seen.shape[2:]))
    kinds = seen.new_empty(blocks, dtype=torch.int32)
    return kinds, kinds.new_empty(kinds.numel(), 2, MASK_BLOCK.value, WORDS.value)


def sort_blocks(seen: Tensor) -> tuple[Tensor, Tensor]:
    """Each block is FULL, EMPTY or 0. Only those that are 0 have their bits written."""
    hardware_of(seen.device)  # names a device that the kernels cannot use
    kinds, bits = new_blocks(seen)
    strides = tuple(
        stride * (size > 1) for stride, size in zip(seen.stride(), seen.shape, strict=True)
    )
    with torch.cuda.device(seen.get_device()):
        sort_block[(kinds.numel(),)](seen, kinds, bits, strides, *seen.shape[1:], num_warps=8)
    return kinds, bits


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
