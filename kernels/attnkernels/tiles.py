"""How work is cut into tiles: the caller's choices, and the defaults for the rest."""

import math
from functools import partial
from typing import Literal, NamedTuple

from attnkernels.hardware import Hardware
from attnkernels.problem import LARGEST_HEAD_DIM, Problem, cdiv, power_of_two

Path = Literal["hopper", "portable"]

FEW_QUERIES = 32  # as in decoding
MOST_PADDED_HEADS = 4 / 3
NARROW_WINDOW, LONG_ROWS = 256, 1000  # keys that a query sees
GAIN_OF_THREE_GROUPS = 1.18  # at a head size of 64

# A rough model of an H100's multiprocessor, to weigh splits: only the ratios matter.
FLOPS_A_MICROSECOND, BYTES_A_MICROSECOND = 5.5e6, 25e3
TILE_MICROSECONDS, MERGE_MICROSECONDS = 1.5, 2.5
GAIN_WORTH_SPLITTING = 1.05


class Tiles(NamedTuple):
    block_m: int  # resident rows
    block_n: int  # streamed columns
    num_warps: int
    num_stages: int


SQUARE, LATENT = Tiles(128, 128, 8, 3), Tiles(64, 64, 4, 2)


class Cut(NamedTuple):
    """Of a forward pass."""

    tiles: Tiles
    pack: int  # the heads in a tile
    queries: int  # of each of those heads
    tile_count: int
    splits: int | None  # of each tile's keys; None if no length of the keys would call for any
    workers: int  # the tiles that the card computes at once


class Knobs(NamedTuple):
    block_m: int | None = None
    block_n: int | None = None
    num_warps: int | None = None
    num_stages: int | None = None

    def check(self) -> None:
        allowed = {
            "block_m": (16, 32, 64, 128, 192, 256),
            "block_n": (16, 32, 64, 128, 256),
            "num_warps": (1, 2, 4, 8, 12, 16),
            "num_stages": (1, 2, 3, 4, 5, 6, 7, 8),
        }
        for (name, values), value in zip(allowed.items(), self, strict=True):
            if value is not None and (isinstance(value, bool | float) or value not in values):
                raise ValueError(f"{name} must be one of {values}, not {value!r}")


def forward_tiles(path: Path, problem: Problem, hardware: Hardware, knobs: Knobs) -> Tiles:
    default = (_for_hopper if path == "hopper" else _for_portable)(problem, hardware)
    block_m = knobs.block_m or default.block_m
    block_n = knobs.block_n or default.block_n
    fitting_warps = 4 if block_m <= 64 else 12 if block_m == 192 else 8
    num_warps = knobs.num_warps or (
        default.num_warps if block_m == default.block_m else fitting_warps
    )
    if not any(knobs):
        return default
    row_bytes = problem.row_bytes
    stages_that_fit = (hardware.shared_bytes - block_m * row_bytes) // (2 * block_n * row_bytes)
    num_stages = knobs.num_stages or max(min(default.num_stages, stages_that_fit), 1)
    return Tiles(block_m, block_n, num_warps, num_stages)


def _rows_a_key_head(problem: Problem) -> int:
    return power_of_two(problem.group) * problem.q_len


def decodes_faster_portably(problem: Problem) -> bool:
    """A few rows need no warp group, and the portable kernel starts sooner."""
    most_rows = 64 if problem.padded_dim <= 128 else 16
    is_few = problem.q_len <= FEW_QUERIES and _rows_a_key_head(problem) <= most_rows
    return is_few and not problem.packed and problem.head_dim <= LARGEST_HEAD_DIM


def _for_hopper(problem: Problem, hardware: Hardware) -> Tiles:
    key_bytes = (problem.head_dim + problem.value_dim) * problem.dtype.itemsize
    rows = _rows_a_key_head(problem)
    if problem.head_dim > LARGEST_HEAD_DIM:
        return LATENT
    if rows <= 64:
        return Tiles(64, 128 if key_bytes <= 256 else 64, 4, 4 if key_bytes <= 512 else 3)
    if problem.padded_dim > 128:
        is_narrow = problem.value_dim <= 128 or problem.dtype.itemsize == 1
        return Tiles(128, 128 if is_narrow else 64, 8, 2)
    # Keys that few tiles share come from DRAM, and one more stage hides its latency.
    stages = 3 if key_bytes <= 384 or rows <= 512 else 2
    if (problem.window or math.inf) <= NARROW_WINDOW:
        return Tiles(128, 64, 8, 4)
    if key_bytes <= 384 and _gains_by_three_groups(problem, hardware):
        return Tiles(192, 128, 12, 3) if problem.padded_dim <= 64 else Tiles(192, 64, 12, 4)
    return Tiles(128, 128, 8, stages)


def _gains_by_three_groups(problem: Problem, hardware: Hardware) -> bool:
    """With small heads the softmax takes longer than the products, and two groups cannot hide it.

    But taller tiles waste more at the end of the queries, on the diagonal, and in the last wave.
    """
    keys = min(problem.kv_len - problem.causal * problem.q_len // 2, problem.keys_a_row)
    if keys < (3 * LONG_ROWS // 2 if problem.causal else LONG_ROWS):
        return False
    if problem.packed:  # only the longest request is known
        return problem.heads * problem.q_len >= 4 * 192 * hardware.multiprocessors

    def rows_a_multiprocessor(block_m: int) -> float:
        tiles = min(_count_tiles(problem, block_m, pack) for pack in _packs(problem, block_m))
        waves = tiles / hardware.multiprocessors
        return block_m * (math.ceil(waves) if waves > 1 / 2 else waves)  # fewer tiles are split

    gain = GAIN_OF_THREE_GROUPS if problem.padded_dim <= 64 else GAIN_OF_THREE_GROUPS**0.4
    return rows_a_multiprocessor(192) < gain * rows_a_multiprocessor(128)


def _for_portable(problem: Problem, hardware: Hardware) -> Tiles:
    dim, rows = problem.padded_dim, _rows_a_key_head(problem)
    if problem.dtype.itemsize == 4:  # no tensor cores, so the operands sit in registers
        keys = 32 if dim <= LARGEST_HEAD_DIM else 16
        return Tiles(16 if rows <= 16 or dim > 128 else 32, keys, 4 if dim <= 64 else 8, 1)
    if dim > LARGEST_HEAD_DIM:
        roomy = hardware.shared_bytes > 200 * 1024
        if rows <= 32 or not roomy:
            return Tiles(16, 32, 4, 3 if roomy else 1)
        return Tiles(64, 64, 8, 2)
    if rows <= 16 and problem.kv_dtype.itemsize == 1 and dim <= 128:
        return Tiles(16, 64, 2, 3)
    if problem.q_len <= FEW_QUERIES:
        keys = 128 if dim <= 64 and hardware.is_hopper else 64 if dim <= 128 else 32
        return Tiles(16 if rows <= 16 else 64 if dim <= 128 else 32, keys, 4, 3)
    if hardware.is_hopper:
        # Small enough that several programs share a multiprocessor, and hide each other's waits.
        return Tiles(64, 64, 4, 3) if dim <= 128 else Tiles(128, 64, 8, 2)
    return Tiles(128, 64, 8, 3) if dim <= 128 else Tiles(64, 32, 4, 2)


def _packs(problem: Problem, block_m: int) -> list[int]:
    """How many heads a tile might hold."""
    most = min(power_of_two(problem.group), 64, block_m)
    return [1 << bit for bit in range(most.bit_length())]


def _count_tiles(problem: Problem, block_m: int, pack: int) -> int:
    head_tiles = problem.kv_heads * cdiv(problem.group, pack)
    return problem.batch * head_tiles * cdiv(problem.q_len, block_m // pack)


def cut_forward(path: Path, problem: Problem, hardware: Hardware, tiles: Tiles) -> Cut:
    count, packs = partial(_count_tiles, problem, tiles.block_m), _packs(problem, tiles.block_m)
    pack = min(packs, key=count)
    if problem.packed:  # some requests may have one query, however many the longest has
        padded_heads = {size: cdiv(problem.group, size) * size / problem.group for size in packs}
        pack = max(pack, *(size for size in packs if padded_heads[size] <= MOST_PADDED_HEADS))
    workers = hardware.multiprocessors
    if path == "portable":
        pipeline_bytes = 2 * tiles.num_stages * tiles.block_n * problem.row_bytes
        workers *= min(
            max(hardware.shared_bytes // pipeline_bytes, 1), max(16 // tiles.num_warps, 1)
        )
    cut = Cut(tiles, pack, tiles.block_m // pack, count(pack), None, workers)
    if problem.packed or cut.tile_count >= 4 * workers:
        return cut
    return cut._replace(splits=_splits(problem, hardware, cut))


def _splits(problem: Problem, hardware: Hardware, cut: Cut) -> int:
    block_m, block_n, *_ = cut.tiles
    columns = problem.head_dim + problem.value_dim
    sharing = cut.workers / hardware.multiprocessors
    query_tiles = cut.tile_count / (problem.batch * problem.kv_heads)
    reading = columns * problem.kv_dtype.itemsize / BYTES_A_MICROSECOND / query_tiles
    computing = 2 * block_m * columns / FLOPS_A_MICROSECOND
    blocks = cdiv(min(problem.keys_a_row + cut.queries - 1, problem.kv_len), block_n)
    # Under a causal mask, tiles are shorter on average, if there are enough of them to average.
    mean_share = 1 - min(problem.q_len, problem.kv_len) / (2 * problem.kv_len) * problem.causal
    partial_bytes = 8 * problem.batch * problem.heads * problem.q_len * problem.value_dim

    def microseconds(splits: int) -> float:
        pieces, keys = cut.tile_count * splits, cdiv(blocks, splits) * block_n
        waves = cdiv(pieces, cut.workers)
        # A multiprocessor can read twice its share, while the others leave it that.
        busy = max(waves * max(computing, reading / 2), pieces / cut.workers * reading)
        time = sharing * keys * busy * (mean_share if waves > 1 else 1) + waves * TILE_MICROSECONDS
        if splits == 1:
            return time / GAIN_WORTH_SPLITTING
        merging = splits * partial_bytes / (BYTES_A_MICROSECOND * hardware.multiprocessors)
        return time + MERGE_MICROSECONDS + merging

    filling = {max(waves * cut.workers // cut.tile_count, 1) for waves in range(7)}
    return min(sorted({min(splits, blocks) for splits in filling}), key=microseconds)


def backward_tiles(problem: Problem, hardware: Hardware) -> Tiles:
    """For the portable kernels. They hold four tiles and two sums, so these are smaller."""
    dim = problem.padded_dim
    if dim > 128:
        return Tiles(32, 32, 8, 1)
    return Tiles(128 if hardware.is_hopper else 64, 32, 8 if hardware.is_hopper else 4, 2)
