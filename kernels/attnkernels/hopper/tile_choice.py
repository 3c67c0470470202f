"""How the Hopper forward kernel cuts its work by default.

Small tiles start sooner and waste less at the edges, and large ones compute faster. So a dense
problem takes the cut with the least estimated time. The figures are microseconds, fitted to the
times of 174 shapes on an H100, nearly half of them from the `cliffs` sweep.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from attnkernels.common.band import reach_of
from attnkernels.cut import BYTES_A_MICROSECOND, Cut, cut_forward, merging_microseconds
from attnkernels.hardware import Hardware
from attnkernels.hopper.footprint import most_stages, pieces_of
from attnkernels.hopper.schedule import plan_forward_schedule
from attnkernels.problem import Problem, cdiv, power_of_two
from attnkernels.tiles import (
    FEW_QUERIES,
    LATENT,
    LONG_PREFILL,
    WIDE,
    Tiles,
    has_few_rows,
    rows_a_key_head,
)

# For packed batches, fitted to 287 random ones. A turn is 128 rows for every multiprocessor.
SMALL_TILES_UP_TO = {64: 65536, 128: 4096, 256: 1024}  # turns times keys, by head size
NARROW_WINDOW, LONG_ROWS = 256, 1000  # keys that a query sees
MANY_TURNS = 4

MOST_HEADS_ON_A_DIAGONAL = 8
SHORT_AND_LONG_CACHE = (256, 32768)

# What a launch costs, and what each tile does besides its blocks of keys: by block_m, block_n and
# the thread blocks on a multiprocessor.
OVERHEADS = {
    (64, 64, 1): (2.95, 1.83),
    (64, 64, 2): (3.68, 0.26),
    (64, 128, 1): (3.85, 0.93),
    (64, 128, 2): (4.14, 0.53),
    (128, 64, 1): (4.47, 0.66),
    (128, 128, 1): (4.71, 1.28),
    (192, 64, 1): (4.14, 2.95),
    (192, 128, 1): (7.12, 3.79),
}
SLOWDOWN_ALONE = 1.52  # of a block of keys, in a thread block that could have shared
GATHERING_A_ROW = 1.06 / 128  # hidden only in a thread block's first tile


def usual_tiles(problem: Problem) -> Tiles:
    """What the caller's knobs start from."""
    return next(iter(_candidates(problem)))


def fastest_cuts(problem: Problem, hardware: Hardware) -> list[Cut]:
    """The fastest, and after it any other that the same call may take when its cache has grown."""
    candidates = _candidates(problem)
    if len(candidates) == 1:
        return [cut_forward("hopper", problem, hardware, usual_tiles(problem))]
    if problem.packed:
        tiles = _for_unknown_lengths(problem, hardware, list(candidates))
        return [cut_forward("hopper", problem, hardware, tiles)]

    def ranked(problem: Problem, cuts: Iterable[Cut]) -> list[Cut]:
        return sorted(
            cuts, key=lambda cut: _estimate(problem, hardware, cut, candidates[cut.tiles])
        )

    if problem.q_len > FEW_QUERIES:
        cuts = list(_cuts(problem, hardware, candidates))
        return ranked(problem, cuts + [cut._replace(splits=None) for cut in cuts if cut.splits])[:1]
    caches = (replace(problem, kv_len=keys) for keys in SHORT_AND_LONG_CACHE)
    best = (ranked(cache, _cuts(cache, hardware, candidates))[0] for cache in caches)
    kinds = dict.fromkeys((cut.tiles, cut.pack) for cut in best)
    return ranked(problem, (cut_forward("hopper", problem, hardware, *kind) for kind in kinds))


def _cuts(problem: Problem, hardware: Hardware, candidates: Iterable[Tiles]) -> Iterator[Cut]:
    is_odd = problem.group < min(power_of_two(problem.group), 64) and problem.dtype.itemsize == 2
    # With more heads a tile has fewer queries, and so less of it is masked.
    heads = math.gcd(problem.group, MOST_HEADS_ON_A_DIAGONAL) if problem.causal else 1
    for tiles in candidates:
        yield (usual := cut_forward("hopper", problem, hardware, tiles))
        if problem.masked or problem.biased:
            continue
        if heads > usual.pack:
            yield cut_forward("hopper", problem, hardware, tiles, heads)
        if is_odd:
            whole_groups = cut_forward("hopper", problem, hardware, tiles, problem.group)
            if whole_groups.tile_count < usual.tile_count:
                yield whole_groups


def _candidates(problem: Problem) -> dict[Tiles, float]:
    """With a multiprocessor's time for one block of keys."""
    if not problem.batch_invariant:
        return _tiles_for(problem)
    # A row's bits follow from the size of the blocks of keys, so that is always a long prefill's.
    in_prefill = _tiles_for(replace(problem, q_len=LONG_PREFILL))
    largest = next(iter(in_prefill))
    alike = {each: time for each, time in in_prefill.items() if each.block_n == largest.block_n}
    low = largest._replace(block_m=64, num_warps=4)
    if problem.padded_dim <= 128:
        low = low._replace(num_stages=3)
    if has_few_rows(problem):
        return {low: 1}
    if problem.padded_dim > WIDE or any(each.block_m == 64 for each in alike):
        return alike
    return alike | {low: alike[largest] * 0.8}


def _tiles_for(problem: Problem) -> dict[Tiles, float]:
    """Three warp groups fit neither a mask's blocks nor, in their registers, a bias."""
    plain = _plain_tiles_for(problem)
    if not (problem.masked or problem.biased) or problem.is_mla:
        return plain
    fitting = {
        tiles._replace(num_stages=min(tiles.num_stages, stages)): time
        for tiles, time in plain.items()
        if tiles.num_warps < 12 and (stages := most_stages(problem, tiles)) > 1
    }
    return fitting or plain  # then another path runs


def _plain_tiles_for(problem: Problem) -> dict[Tiles, float]:
    key_bytes = (problem.head_dim + problem.value_dim) * problem.dtype.itemsize
    rows = rows_a_key_head(problem)
    small = Tiles(64, 128 if problem.padded_dim <= 64 else 64, 4, 3)
    if problem.is_mla:
        return {LATENT: 1}
    if problem.padded_dim > WIDE:
        roomy = Tiles(64, 64, 4, 2) if has_few_rows(problem) else Tiles(128, 64, 8, 2)
        if most_stages(problem, roomy) > 1:
            return {roomy: 1}
        # With 32 keys, Q·Kᵀ waits for shared memory.
        single = roomy._replace(num_stages=1)
        is_better = pieces_of(problem, single) > 1 and not has_few_rows(problem)
        return {single if is_better else roomy._replace(block_n=32): 1}
    if has_few_rows(problem) and problem.packed and key_bytes <= 512:
        return {Tiles(64, 128, 4, 4 if key_bytes <= 256 else 3): 1}
    if has_few_rows(problem):
        return {small: 1}
    if problem.padded_dim > 128:
        if (problem.head_dim <= 192 and problem.value_dim <= 128) or problem.dtype.itemsize == 1:
            return {Tiles(128, 128, 8, 2): 1.6, small: 0.7}
        if key_bytes <= 768:
            return {Tiles(128, 64, 8, 2): 0.93, small: 0.71}
        return {Tiles(128, 64, 8, 2): 1.32, small: 0.89}
    # Keys that few tiles share come from DRAM, and one more stage hides its latency.
    square = Tiles(128, 128, 8, 3 if key_bytes <= 384 or rows <= 512 else 2)
    narrow, low, tall = Tiles(128, 64, 8, 4), Tiles(64, 128, 4, 3), Tiles(192, 64, 12, 4)
    if problem.padded_dim <= 64:
        return {square: 0.96, narrow: 0.59, Tiles(192, 128, 12, 3): 1.13, small: 0.49}
    if key_bytes <= 384:
        return {square: 1.13, narrow: 0.64, tall: 0.79, small: 0.38, low: 0.82}
    # The fit gave `tall` 0.88. It is raised so that long sequences, a near tie, keep `square`.
    return {square: 1.24, narrow: 0.71, tall: 0.92, small: 0.44, low: 1.0}


def _for_unknown_lengths(problem: Problem, hardware: Hardware, candidates: list[Tiles]) -> Tiles:
    """Only the number of tokens and the longest request are known."""
    turns = problem.tokens * problem.heads / (128 * hardware.multiprocessors)
    if turns * problem.keys_a_row <= SMALL_TILES_UP_TO[max(problem.padded_dim, 64)]:
        return next(tiles for tiles in candidates if tiles.block_m == 64)
    if problem.padded_dim > 128 or problem.batch_invariant:
        return candidates[0]
    square, narrow, tall, *_ = candidates
    if (problem.window or math.inf) + (problem.ahead or 0) <= NARROW_WINDOW:
        return narrow
    is_one = square.block_m < rows_a_key_head(problem) <= tall.block_m
    return tall if problem.keys_a_row >= LONG_ROWS and (is_one or turns >= MANY_TURNS) else square


def _count_blocks(problem: Problem, cut: Cut) -> list[float]:
    """Of the keys, in each split of each of a head's tiles."""
    (behind, ahead), block_n = reach_of(problem), cut.tiles.block_n

    def blocks(first: int, queries: int) -> int:
        diagonal = first + problem.kv_len - problem.q_len
        end = cdiv(min(diagonal + queries + ahead, problem.kv_len), block_n)
        return cdiv(max(end - max(diagonal - behind, 0) // block_n, 1), cut.splits or 1)

    # In a window each warp group skips some of its tile's blocks, which saves half of their time.
    own = cut.queries // (cut.tiles.num_warps // 4) if problem.window else cut.queries
    firsts = range(0, problem.q_len, cut.queries)
    return [(blocks(first, cut.queries) + blocks(first, own)) / 2 for first in firsts]


def _estimate(problem: Problem, hardware: Hardware, cut: Cut, block_time: float) -> float:
    splits, sharing = cut.splits or 1, cut.workers // hardware.multiprocessors
    counts, schedule = _count_blocks(problem, cut), plan_forward_schedule(problem, cut)
    typical, pieces = sum(counts) / len(counts), cut.tile_count * splits
    if schedule.tail and pieces <= 2 * schedule.programs:  # only the shortest tiles go in twos
        typical = sorted(counts)[(pieces - schedule.programs) * len(counts) // pieces]
    turns = sharing * schedule.turns if schedule.paired else cdiv(pieces, hardware.multiprocessors)
    longest = max(counts) * (SLOWDOWN_ALONE if sharing > 1 else 1)
    launch_time, tile_time = OVERHEADS[cut.tiles.block_m, cut.tiles.block_n, sharing]
    computing = max(turns * typical, longest) * block_time + turns * tile_time
    if cut.gathers:
        computing += (turns - 1) * cut.tiles.block_m * GATHERING_A_ROW
    keys = min(problem.keys_a_row + problem.q_len, problem.kv_len)
    rows = problem.batch * (problem.heads * problem.q_len + problem.kv_heads * keys)
    size = rows * (problem.head_dim + problem.value_dim) * problem.dtype.itemsize
    moving = size / (BYTES_A_MICROSECOND * hardware.multiprocessors)
    merging = merging_microseconds(problem, hardware, splits) if splits > 1 else 0
    return launch_time + math.hypot(computing, moving) + merging
