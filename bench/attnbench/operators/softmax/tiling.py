"""How much of a case a launch's tiles cover."""

from typing import NamedTuple

from attnbench.core.results import Tiling
from attnbench.operators.softmax.case import Case

SMALLEST_BLOCK = 16


class Walk(NamedTuple):
    """Over all heads."""

    rows: int  # streamed past some resident block
    pairs: int  # of a query and a key, in the tiles that are not wholly masked

    def flops(self, case: Case, products: int) -> int:
        return 2 * products * self.pairs * padded(case.head_dim)


def walk(case: Case, tiling: Tiling) -> Walk:
    """Each resident block meets the streamed blocks in which the mask leaves it something."""
    resident_block, streamed_block = tiling.block_m, tiling.block_n
    # Query r sees key c if low <= c - r <= high.
    shift, (before, after) = case.kv_len - case.seq_len, case.reach
    high = case.kv_len if after is None else shift + after
    low = -case.seq_len if before is None else shift - before
    rows, columns, heads, packed = case.seq_len, case.kv_len, case.batch * case.heads, 1
    if tiling.resident == "keys":
        rows, columns, low, high = columns, rows, -high, -low
    elif tiling.heads:
        heads = case.batch * case.kv_heads * -(-case.heads // case.kv_heads // tiling.heads)
    elif tiling.packs_heads:  # a group's heads share a block, and one reading of K and V
        heads = case.batch * case.kv_heads
        packed = -(-(case.heads // case.kv_heads * rows) // resident_block)
    streamed = blocks = 0
    step = rows if packed > 1 else resident_block // (tiling.heads or 1)
    for first in range(0, rows, step):
        begin = max(first + low, 0) // streamed_block
        end = -(-min(min(first + step, rows) + high, columns) // streamed_block)
        if end > begin:
            blocks += end - begin
            streamed += min(end * streamed_block, columns) - begin * streamed_block
    count = heads * packed
    return Walk(count * streamed, count * blocks * resident_block * streamed_block)


def padded(size: int) -> int:
    return max(1 << (size - 1).bit_length(), SMALLEST_BLOCK)
