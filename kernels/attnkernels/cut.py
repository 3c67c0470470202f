"""Cuts a forward pass into pieces: which heads share a tile, and how its keys are split."""

from functools import partial
from typing import NamedTuple

from attnkernels.hardware import Hardware
from attnkernels.hopper.footprint import blocks_at_once
from attnkernels.problem import Problem, cdiv, power_of_two
from attnkernels.tiles import FEW_QUERIES, Path, Tiles

MOST_PADDED_HEADS = 4 / 3
MERGED_AT_ONCE = 32  # rows times splits

# A rough model of an H100's multiprocessor, to weigh splits: only the ratios matter.
FLOPS_A_MICROSECOND, BYTES_A_MICROSECOND = 5.5e6, 25e3
TILE_MICROSECONDS, MERGE_MICROSECONDS = 1.5, 2.5
GAIN_WORTH_SPLITTING = 1.05
MOST_IDLE = 0.1


class Cut(NamedTuple):
    """Of a forward pass."""

    tiles: Tiles
    pack: int  # the heads in a tile
    queries: int  # of each of those heads
    tile_count: int
    splits: int | None  # of each tile's keys; None if no length of the keys would call for any
    workers: int  # the tiles that the card computes at once

    @property
    def gathers(self) -> bool:
        """Whether the heads in a tile are no power of two, so that TMA cannot load its queries."""
        return self.pack != power_of_two(self.pack)


def _packs(problem: Problem, block_m: int) -> list[int]:
    """How many heads a tile might hold."""
    is_one = problem.masks_heads or problem.tiles_bias
    most = 1 if is_one else min(power_of_two(problem.group), 64, block_m)
    return [1 << bit for bit in range(most.bit_length())]


def _tile_queries(tiles: Tiles, pack: int) -> int:
    """Of each head. If the heads are no power of two, each warp group has a few rows to spare."""
    groups = 1 if pack == power_of_two(pack) else tiles.num_warps // 4
    return tiles.block_m // groups // pack * groups


def _count_tiles(problem: Problem, tiles: Tiles, pack: int) -> int:
    head_tiles = problem.kv_heads * cdiv(problem.group, pack)
    return problem.batch * head_tiles * cdiv(problem.q_len, _tile_queries(tiles, pack))


def _usual_pack(problem: Problem, tiles: Tiles) -> int:
    packs = _packs(problem, tiles.block_m)
    pack = min(packs, key=partial(_count_tiles, problem, tiles))
    if not problem.packed:
        return pack
    # Some requests may have one query, however many the longest has.
    padded_heads = {size: cdiv(problem.group, size) * size / problem.group for size in packs}
    return max(pack, *(size for size in packs if padded_heads[size] <= MOST_PADDED_HEADS))


def _tiles_at_once(path: Path, problem: Problem, hardware: Hardware, tiles: Tiles) -> int:
    """On one multiprocessor."""
    if path == "hopper":
        return blocks_at_once(problem, hardware, tiles)
    pipeline_bytes = 2 * tiles.num_stages * tiles.block_n * problem.row_bytes
    return max(min(hardware.shared_bytes // pipeline_bytes, 16 // tiles.num_warps), 1)


def cut_forward(
    path: Path, problem: Problem, hardware: Hardware, tiles: Tiles, pack: int | None = None
) -> Cut:
    pack = pack or _usual_pack(problem, tiles)
    workers = hardware.multiprocessors * _tiles_at_once(path, problem, hardware, tiles)
    count = _count_tiles(problem, tiles, pack)
    cut = Cut(tiles, pack, _tile_queries(tiles, pack), count, None, workers)
    if problem.packed or problem.batch_invariant or count >= 4 * workers:
        return cut
    splits = _splits(problem, hardware, cut)
    may_grow = problem.q_len <= FEW_QUERIES  # and nothing may compile as a cache grows
    return cut._replace(splits=splits) if splits > 1 or may_grow else cut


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

    # One program of a few rows reads nearly its multiprocessor's share. A second gains about as
    # much on each block of keys as the merge loses on each split.
    alone, idle = divmod(hardware.multiprocessors, cut.tile_count)
    only_reads = block_m == 16 and problem.kv_dtype.itemsize == 2 and not problem.latent
    if only_reads and idle <= MOST_IDLE * hardware.multiprocessors and blocks <= alone**2:
        return min(alone, blocks)

    def microseconds(splits: int) -> float:
        pieces, keys = cut.tile_count * splits, cdiv(blocks, splits) * block_n
        waves = cdiv(pieces, cut.workers)
        # A multiprocessor can read twice its share, while the others leave it that.
        busy = max(waves * max(computing, reading / 2), pieces / cut.workers * reading)
        time = sharing * keys * busy * (mean_share if waves > 1 else 1) + waves * TILE_MICROSECONDS
        if splits == 1:
            return time / GAIN_WORTH_SPLITTING
        return time + merging_microseconds(problem, hardware, splits)

    filling = {max(waves * cut.workers // cut.tile_count, 1) for waves in range(7)}
    filling |= {*range(MERGED_AT_ONCE, cut.workers // cut.tile_count, MERGED_AT_ONCE)}
    return min(sorted({min(splits, blocks) for splits in filling}), key=microseconds)


def merging_microseconds(problem: Problem, hardware: Hardware, splits: int) -> float:
    partial_bytes = 8 * splits * problem.batch * problem.heads * problem.q_len * problem.value_dim
    moving = partial_bytes / (BYTES_A_MICROSECOND * hardware.multiprocessors)
    return moving + MERGE_MICROSECONDS * cdiv(splits, MERGED_AT_ONCE)
