"""The tiles that the IO model takes a case to be cut into."""

from typing import Literal, NamedTuple

from attnbench.workload.case import ELEMENT_BYTES, Case

SMALLEST_BLOCK = 16
MOST_DECODE_QUERIES = 32
DEFAULT_SRAM_KB, MULTIPROCESSORS = 227, 132  # an H100's
SQUARE, TALL = (128, 128), (256, 64)
RAGGED_COST = 1.05  # of square tiles at d=64


class Walk(NamedTuple):
    """Over all heads."""

    rows: int  # streamed past some resident block
    pairs: int  # of a query and a key, in the tiles that are not wholly masked

    def flops(self, case: Case, products: int) -> int:
        return 2 * products * self.pairs * padded(case.head_dim)


def walk(
    case: Case, resident_block: int, streamed_block: int, *, resident: Literal["queries", "keys"]
) -> Walk:
    """Each resident block meets the streamed blocks in which the mask leaves it something."""
    # Query r sees key c if low <= c - r <= high.
    high = case.kv_len - case.seq_len if case.causal else case.kv_len
    low = high - case.window + 1 if case.window else -case.seq_len
    rows, columns, heads, packed = case.seq_len, case.kv_len, case.batch * case.heads, 1
    if resident == "keys":
        rows, columns, low, high = columns, rows, -high, -low
    elif rows <= MOST_DECODE_QUERIES:  # a group's heads share a block, and one reading of K and V
        heads = case.batch * case.kv_heads
        packed = -(-(case.heads // case.kv_heads * rows) // resident_block)
    streamed = blocks = 0
    step = rows if packed > 1 else resident_block
    for first in range(0, rows, step):
        begin = max(first + low, 0) // streamed_block
        end = -(-min(min(first + step, rows) + high, columns) // streamed_block)
        if end > begin:
            blocks += end - begin
            streamed += min(end * streamed_block, columns) - begin * streamed_block
    count = heads * packed
    return Walk(count * streamed, count * blocks * resident_block * streamed_block)


def forward_blocks(case: Case, portable: bool) -> tuple[int, int]:
    """flash's block_m and block_n: the case's own, or else the untuned defaults."""
    wide = case.head_dim > 128
    if case.seq_len <= MOST_DECODE_QUERIES:
        packed = case.heads // case.kv_heads * case.seq_len
        default = (16 if packed <= 16 else 32 if wide else 64), (32 if wide else 128)
    elif case.dtype == "fp32":
        default = (16 if wide else 32), 32
    elif wide:
        default = 128, 64
    elif portable:
        default = 64, 64
    else:
        default = TALL if _suits_tall_tiles(case) else SQUARE
    return int(_knob(case, "block_m", default[0])), int(_knob(case, "block_n", default[1]))


def v1_blocks(case: Case) -> tuple[int, int]:
    """Algorithm 1's B_r and B_c: B_c = ⌈M / 4d⌉, down to a power of two, and B_r = min(B_c, d)."""
    elements = int(_knob(case, "sram_kb", DEFAULT_SRAM_KB) * 1024) // ELEMENT_BYTES[case.dtype]
    fitting = max(-(-elements // (4 * padded(case.head_dim))), SMALLEST_BLOCK)
    block_c = min(1 << (fitting.bit_length() - 1), padded(case.kv_len))
    return min(block_c, padded(case.head_dim)), block_c


def padded(size: int) -> int:
    return max(1 << (size - 1).bit_length(), SMALLEST_BLOCK)


def _suits_tall_tiles(case: Case) -> bool:
    def waves_of_products(block_m: int, block_n: int) -> int:
        tiles = case.batch * case.heads * -(-case.seq_len // block_m)
        return -(-tiles // MULTIPROCESSORS) * -(-case.kv_len // block_n)

    return (
        case.head_dim <= 64
        and not (case.causal or case.knobs)
        and case.kv_len % SQUARE[1] != 0
        and waves_of_products(*TALL) <= RAGGED_COST * waves_of_products(*SQUARE)
    )


def _knob(case: Case, name: str, default: int) -> float:
    """A value that the kernel will refuse must not stop the harness from saying so."""
    value = dict(case.knobs).get(name)
    return value if isinstance(value, int | float) and 1 <= value < 2**31 else default
