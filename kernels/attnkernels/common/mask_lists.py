"""How the kernels read a mask, which is cut into square blocks.

Each row of blocks has a list of those that are not empty. A kernel goes through that list in turns,
where with no mask it goes through all the blocks. A partial block has a slot of bits: four words
for each row, one for each of the threads that hold the row in a product's layout.

If the mask is one block wide, that block stands for all the columns.
"""

import triton
import triton.language as tl

from attnkernels.common.pairs import Pairs, step

MASK_BLOCK, WORDS = tl.constexpr(128), tl.constexpr(4)
# A list's fields: how many blocks before each are not empty; then those blocks, and their slots.
RANKS, BLOCKS, SLOTS, LIST_FIELDS = (tl.constexpr(index) for index in range(4))
FULL, EMPTY = tl.constexpr(-1), tl.constexpr(-2)  # in place of a slot


@triton.jit
def list_of(pairs: Pairs, batch: tl.tensor, head: tl.tensor, first: tl.tensor) -> tl.tuple:
    """That of the rows from `first`: where each field starts. Empty if there is no mask."""
    fields = ()
    if pairs.mask_lists is not None:
        lists = pairs.mask_lists
        start = lists[0] + step(batch, lists[1]) + step(head, lists[2])
        start += step(first // MASK_BLOCK, lists[3])
        fields = (start, start + BLOCKS * lists[4], start + SLOTS * lists[4])
    return fields


@triton.jit
def in_causal_order(pairs: Pairs, batch: tl.tensor, head: tl.tensor, row: tl.tensor) -> tl.tensor:
    """The row of blocks that ranks by its work as `row` would under a causal mask.

    It is kept after the slots of `row`.
    """
    if pairs.mask_lists[3] != 0:
        slots = list_of(pairs, batch, head, row * MASK_BLOCK)[SLOTS]
        row = tl.load(slots + (pairs.mask_lists[4] - 1))
    return row


@triton.jit
def turn_of(pairs: Pairs, own: tl.tuple, block: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """How many turns come before this block of BLOCK columns."""
    parts: tl.constexpr = MASK_BLOCK // BLOCK
    if pairs.mask_lists is None:
        turn = block
    elif pairs.mask_lists[5] == 0:
        turn = block * tl.load(own[RANKS] + 1)
    else:
        rank = tl.load(own[RANKS] + block // parts)
        turn = rank * parts
        if parts > 1:
            turn += (tl.load(own[RANKS] + tl.cdiv(block, parts)) - rank) * (block % parts)
    return turn


@triton.jit
def block_of(pairs: Pairs, own: tl.tuple, turn: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The block of this turn, and its slot."""
    parts: tl.constexpr = MASK_BLOCK // BLOCK
    block = tl.cast(turn, tl.int32)  # the interpreter gives an int
    if pairs.mask_lists is None:
        slot = FULL
    elif pairs.mask_lists[5] == 0:
        slot = tl.load(own[SLOTS])
    else:
        slot = tl.load(own[SLOTS] + block // parts)
        block = tl.load(own[BLOCKS] + block // parts) * parts + block % parts
    return block, slot


@triton.jit
def load_words(pairs: Pairs, slot: tl.tensor, rows: tl.tensor, quarters: tl.tuple) -> tl.tuple:
    """`quarters` says which of each row's words: all, or on Hopper the thread's own."""
    words = ()
    if pairs.mask_lists is not None:
        slot += 0 * rows  # the interpreter takes no scalar as a tensor's mask
        starts = pairs.mask_bits + (slot.to(tl.int64) * MASK_BLOCK + rows % MASK_BLOCK) * WORDS
        for index in tl.static_range(len(quarters)):
            words += (tl.load(starts + quarters[index], slot >= 0, -1),)
    return words


@triton.jit
def bit_of(columns: tl.tensor) -> tl.tuple:
    """The word, and the bit in it."""
    return columns >> 1 & 3, (columns >> 3) * 2 + (columns & 1)


@triton.jit
def let_through(words: tl.tuple, first: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    quarter, bit = bit_of(offsets[None, :])
    word = words[0][:, None]
    for index in tl.static_range(1, len(words)):
        word = tl.where(quarter == index, words[index][:, None], word)
    if offsets.shape[0] < MASK_BLOCK:
        word >>= first % MASK_BLOCK // WORDS
    return word & 1 << bit != 0


@triton.jit
def hide_partial(
    values: tl.tensor,
    pairs: Pairs,
    slot: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    HIDDEN: tl.constexpr,
) -> tl.tensor:
    """For the portable kernels, whose layouts are Triton's choice."""
    if pairs.mask_lists is not None:
        if slot >= 0:
            words = load_words(pairs, slot, rows, (0, 1, 2, 3))
            seen = let_through(words, first, tl.arange(0, values.shape[1]))
            values = tl.where(seen, values, HIDDEN)
    return values
