"""Which tiles of a dense batch a persistent block works through.

Under a causal mask a tile's cost grows with its position. Blocks then take tiles in pairs, one
from each end of a head, which all cost the same. If the last pairs would leave much of the card
idle, the last heads form a tail, whose tiles are dealt out singly: longest first, to and fro.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from attnkernels.cut import Cut
from attnkernels.hardware import Hardware
from attnkernels.problem import Problem, cdiv

GAIN_WORTH_A_TAIL = 1.02  # its heads are all in L2 at once


class Schedule(NamedTuple):
    programs: int
    paired: bool
    tail: int  # heads
    turns: float  # how long it takes, in the time of an average tile


def plan_schedule(hardware: Hardware, heads: int, tiles: int, is_sloped: bool) -> Schedule:
    """For this many tiles of each head of the whole batch."""
    most = hardware.multiprocessors
    if not is_sloped or tiles == 1 or heads * tiles <= most:
        return Schedule(min(heads * tiles, most), False, 0, cdiv(heads * tiles, most))
    if heads * tiles <= 2 * most:
        return Schedule(most, True, heads, 2)
    pairs = cdiv(heads * tiles, 2)
    rounds = max(pairs // most - 1, 0)
    tail = heads - 2 * most * rounds // tiles
    # In the time of a pair: the first block has the longest tile, and two from the second turn.
    with_tail = rounds + 3 - 4 * most / (tail * tiles)
    if 2 * most < tail * tiles < 4 * most and with_tail * GAIN_WORTH_A_TAIL < cdiv(pairs, most):
        return Schedule(most, True, tail, 2 * with_tail)
    return Schedule(most, True, 0, 2 * cdiv(pairs, most))


def plan_forward_schedule(problem: Problem, hardware: Hardware, cut: Cut) -> Schedule:
    query_tiles = cdiv(problem.q_len, cut.queries)
    jobs = cut.tile_count // query_tiles * (cut.splits or 1)
    # Tiles that cost about the same do better side by side, where they share their keys in L2.
    is_sloped = problem.causal and not problem.packed and 4 * problem.q_len > problem.kv_len
    return plan_schedule(hardware, jobs, query_tiles, is_sloped)


@triton.jit
def count_steps(
    heads: tl.tensor, tiles: tl.tensor, tail: tl.tensor, PAIRED: tl.constexpr
) -> tl.tensor:
    if PAIRED:
        rounds = tail * tiles // tl.num_programs(0)
        steps = _paired_steps((heads - tail) * tiles) + rounds
        steps += _place_in_tail(rounds) < tail * tiles
    else:
        steps = tl.cdiv(heads * tiles - tl.program_id(0), tl.num_programs(0))
    return steps


@triton.jit
def locate_tile(
    step: tl.tensor,
    heads: tl.tensor,
    tiles: tl.tensor,
    tail: tl.tensor,
    PAIRED: tl.constexpr,
    FIRST_IS_LONGEST: tl.constexpr = False,
) -> tl.tuple:
    """The head, and the tile of it, that this block takes at `step`."""
    if not PAIRED:
        index = tl.program_id(0) + step * tl.num_programs(0)
        head, tile = index // tiles, index % tiles
    elif step < _paired_steps((heads - tail) * tiles):
        index = 2 * (tl.program_id(0) + step // 2 * tl.num_programs(0)) + step % 2
        head, turn = index // tiles, index % tiles
        # An odd count leaves each head its middle tile. Every other head runs backwards, so that
        # two of those make a pair.
        turn += (head & tiles & 1) * (tiles - 1 - 2 * turn)
        tile = turn // 2 + (1 - turn % 2) * (tiles - 1 - turn)
    else:
        index = _place_in_tail(step - _paired_steps((heads - tail) * tiles))
        head, rank = heads - tail + index % tl.maximum(tail, 1), index // tl.maximum(tail, 1)
        tile = rank if FIRST_IS_LONGEST else tiles - 1 - rank
    return head, tile


@triton.jit
def _paired_steps(tiles: tl.tensor) -> tl.tensor:
    firsts = tl.cdiv((tiles + 1) // 2 - tl.program_id(0), tl.num_programs(0))
    return firsts + tl.cdiv(tiles // 2 - tl.program_id(0), tl.num_programs(0))


@triton.jit
def _place_in_tail(step: tl.tensor) -> tl.tensor:
    program = tl.program_id(0)
    return (
        step * tl.num_programs(0)
        + program
        + (1 - step % 2) * (tl.num_programs(0) - 1 - 2 * program)
    )
