"""Which tiles the Hopper forward kernel takes by default.

Small tiles start sooner and waste less at the edges, and large ones compute faster. So a dense
problem takes those with the least estimated time. The figures are microseconds, fitted to the times
of 227 shapes on an H100, some of them from the `cliffs` sweep.
"""

import math
from dataclasses import replace

from attnkernels.common.band import reach_of
from attnkernels.cut import BYTES_A_MICROSECOND, cut_forward, merging_microseconds
from attnkernels.hardware import Hardware
from attnkernels.hopper.schedule import plan_forward_schedule
from attnkernels.problem import LARGEST_HEAD_DIM, Problem, cdiv
from attnkernels.tiles import FEW_QUERIES, LATENT, Tiles, rows_a_key_head

NARROW_WINDOW, LONG_ROWS = 256, 1000  # keys that a query sees
TYPICAL_CACHE = 2048

# By block_m and block_n: what a launch costs, and what each tile does besides its blocks of keys.
OVERHEADS = {
    (64, 64): (3.3, 1.5),
    (64, 128): (3.8, 0.7),
    (128, 64): (4.4, 0.5),
    (128, 128): (4.9, 1.2),
    (192, 64): (6.6, 1.5),
    (192, 128): (7.9, 2.5),
}


def usual_tiles(problem: Problem) -> Tiles:
    """What the caller's knobs start from."""
    return next(iter(_candidates(problem)))


def fastest_tiles(problem: Problem, hardware: Hardware) -> Tiles:
    candidates = _candidates(problem)
    if len(candidates) == 1:
        return usual_tiles(problem)
    if problem.packed:
        return _for_unknown_lengths(problem, hardware, list(candidates))
    if problem.q_len <= FEW_QUERIES:  # nothing may compile as a cache grows
        problem = replace(problem, kv_len=TYPICAL_CACHE)
    return min(candidates, key=lambda each: _estimate(problem, hardware, each, candidates[each]))


def _candidates(problem: Problem) -> dict[Tiles, float]:
    """With the time of one block of keys."""
    key_bytes = (problem.head_dim + problem.value_dim) * problem.dtype.itemsize
    rows = rows_a_key_head(problem)
    if problem.head_dim > LARGEST_HEAD_DIM:
        return {LATENT: 1}
    if rows <= 64:
        return {Tiles(64, 128 if key_bytes <= 256 else 64, 4, 4 if key_bytes <= 512 else 3): 1}
    if problem.padded_dim > 128:
        if (problem.head_dim <= 192 and problem.value_dim <= 128) or problem.dtype.itemsize == 1:
            return {Tiles(128, 128, 8, 2): 1.6, Tiles(64, 64, 4, 3): 0.7}
        return {Tiles(128, 64, 8, 2): 1.19, Tiles(64, 64, 4, 3): 0.9}
    # Keys that few tiles share come from DRAM, and one more stage hides its latency.
    square = Tiles(128, 128, 8, 3 if key_bytes <= 384 or rows <= 512 else 2)
    narrow, low = Tiles(128, 64, 8, 4), Tiles(64, 128, 4, 3)
    if problem.padded_dim <= 64:
        return {square: 0.97, narrow: 0.59, low: 0.75, Tiles(192, 128, 12, 3): 1.15}
    if key_bytes <= 384:
        return {square: 1.25, narrow: 0.71, low: 0.91, Tiles(192, 64, 12, 4): 0.85}
    return {square: 1.29, narrow: 0.75, low: 1.07, Tiles(192, 64, 12, 4): 1.03}


def _for_unknown_lengths(problem: Problem, hardware: Hardware, candidates: list[Tiles]) -> Tiles:
    """Only the longest request is known."""
    if problem.padded_dim > 128:
        return candidates[0]
    square, narrow, _, tall = candidates
    if (problem.window or math.inf) <= NARROW_WINDOW:
        return narrow
    # With small heads the softmax takes longer than the products, and two groups cannot hide it.
    is_small = (problem.head_dim + problem.value_dim) * problem.dtype.itemsize <= 384
    keys = min(problem.kv_len - problem.causal * problem.q_len // 2, problem.keys_a_row)
    is_long = keys >= (3 * LONG_ROWS // 2 if problem.causal else LONG_ROWS)
    are_many = problem.heads * problem.q_len >= 4 * tall.block_m * hardware.multiprocessors
    is_one = square.block_m < rows_a_key_head(problem) <= tall.block_m
    return tall if is_long and (is_one or (is_small and are_many)) else square


def _estimate(problem: Problem, hardware: Hardware, tiles: Tiles, block_time: float) -> float:
    cut = cut_forward("hopper", problem, hardware, tiles)
    splits, (behind, ahead) = cut.splits or 1, reach_of(problem)

    def blocks(first: int) -> int:
        diagonal = first + problem.kv_len - problem.q_len
        end = cdiv(min(diagonal + cut.queries + ahead, problem.kv_len), tiles.block_n)
        return cdiv(max(end - max(diagonal - behind, 0) // tiles.block_n, 1), splits)

    counts = [blocks(first) for first in range(0, problem.q_len, cut.queries)]
    schedule, typical = plan_forward_schedule(problem, hardware, cut), sum(counts) / len(counts)
    turns, pieces = schedule.turns, cut.tile_count * splits
    if schedule.tail and pieces <= 2 * schedule.programs:  # only the shortest tiles go in twos
        typical = sorted(counts)[(pieces - schedule.programs) * len(counts) // pieces]
    launch_time, tile_time = OVERHEADS[tiles.block_m, tiles.block_n]
    computing = max(turns * typical, *counts) * block_time + turns * tile_time
    keys = min(problem.keys_a_row + problem.q_len, problem.kv_len)
    rows = problem.batch * (problem.heads * problem.q_len + problem.kv_heads * keys)
    size = rows * (problem.head_dim + problem.value_dim) * problem.dtype.itemsize
    moving = size / (BYTES_A_MICROSECOND * hardware.multiprocessors)
    merging = merging_microseconds(problem, hardware, splits) if splits > 1 else 0
    return launch_time + math.hypot(computing, moving) + merging
