"""Which tiles of a dense batch a persistent block works through.

Under a causal mask a tile's cost grows with its position. Blocks then take tiles in pairs, one
from each end of a head, which all cost the same. If the last pairs would leave much of the card
idle, the last heads form a tail, whose tiles go singly, longest first.

The forward pass deals the tiles out in turn, and the tail's to and fro. In the backward pass each
block draws a ticket for its next tile or pair. Blocks differ in speed, and would else drift so many
heads apart that dQ's sums overflow L2.

Under any other mask, only the device knows what a tile costs. Both passes then draw tickets, for
pairs of tiles that the mask has ranked by length, and there is always a tail.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.cut import Cut
from attnkernels.hopper.division import divide, plain
from attnkernels.launch import Launch
from attnkernels.operands import pointer
from attnkernels.problem import Problem, cdiv
from attnkernels.replay import scratch_on

GAIN_WORTH_A_TAIL = 1.02  # its heads are all in L2 at once
MASKED_TAIL = 2  # tiles for each block, as pairs may differ


class Schedule(NamedTuple):
    programs: int
    paired: bool
    tail: int  # heads
    turns: float  # how long it takes, in the time of an average tile


def plan_schedule(most: int, heads: int, tiles: int, is_sloped: bool) -> Schedule:
    """For at most this many programs, and this many tiles of each head of the whole batch."""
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


def plan_masked_schedule(most: int, heads: int, tiles: int) -> Schedule:
    schedule = plan_schedule(most, heads, tiles, True)
    tail = min(max(MASKED_TAIL * most // tiles, schedule.tail, 1), heads)
    return schedule._replace(tail=tail * schedule.paired)


def plan_forward_schedule(problem: Problem, cut: Cut) -> Schedule:
    query_tiles = cdiv(problem.q_len, cut.queries)
    jobs = cut.tile_count // query_tiles * (cut.splits or 1)
    if problem.masked:
        return plan_masked_schedule(cut.workers, jobs, query_tiles)
    # Tiles that cost about the same do better side by side, where they share their keys in L2.
    is_sloped = problem.causal and not problem.packed and 4 * problem.q_len > problem.kv_len
    return plan_schedule(cut.workers, jobs, query_tiles, is_sloped)


class Grid(NamedTuple):
    """A schedule on the device. The last three are divisors."""

    heads: Any
    tiles: Any
    tail: Any
    programs: Any


@triton.jit
def count_steps(grid: Grid, PAIRED: tl.constexpr) -> tl.tensor:
    if PAIRED:
        in_tail = plain(grid.tail) * plain(grid.tiles)
        rounds = divide(in_tail, grid.programs)[0]
        steps = _paired_steps(grid) + rounds + (_place_in_tail(rounds) < in_tail)
    else:
        steps = _own_share(grid.heads * plain(grid.tiles), grid)
    return steps


@triton.jit
def locate_tile(step: tl.tensor, grid: Grid, PAIRED: tl.constexpr) -> tl.tuple:
    """The head, and the tile of it, that this block is dealt at `step`."""
    if not PAIRED:
        head, tile = divide(tl.program_id(0) + step * tl.num_programs(0), grid.tiles)
    elif step < _paired_steps(grid):
        pair = tl.program_id(0) + step // 2 * tl.num_programs(0)
        head, tile = _tile_of_pairs(2 * pair + step % 2, grid)
    else:
        head, tile = _tile_of_tail(_place_in_tail(step - _paired_steps(grid)), grid, False)
    return head, tile


@triton.jit
def draw_ticket(taken: tl.tensor, step: tl.tensor) -> tl.tensor:
    """Each block starts with its own number. `taken` counts the tickets after those."""
    ticket = tl.program_id(0)
    if step > 0:
        ticket = tl.num_programs(0) + tl.atomic_add(taken, 1, sem="relaxed")
    return ticket


@triton.jit
def clear_tickets(taken: tl.tensor) -> None:
    tl.store(taken, 0)


def plan_tickets(problem: Problem) -> Callable[[], Tensor]:
    """Gives a new count of the tickets that were drawn."""
    clear, new_scratch = Launch(clear_tickets, [pointer], num_warps=1), scratch_on(problem.device)

    def new_tickets() -> Tensor:
        taken = new_scratch(1, torch.int32)
        clear(1, [taken])
        return taken

    return new_tickets


@triton.jit
def draw_place(
    last: tl.tensor, taken: tl.tensor, step: tl.tensor, grid: Grid, PAIRED: tl.constexpr
) -> tl.tensor:
    """This block's next place in the order of all the tiles. `last` is -1 at first."""
    if not PAIRED:
        place = draw_ticket(taken, step)
    elif (last & 1 == 0) & (last + 1 < _paired_tiles(grid)):
        place = last + 1
    else:
        ticket = draw_ticket(taken, step)
        place = ticket + tl.minimum(ticket, _paired_tiles(grid) // 2)
    return place


@triton.jit
def tile_at(
    place: tl.tensor, grid: Grid, PAIRED: tl.constexpr, FIRST_IS_LONGEST: tl.constexpr
) -> tl.tuple:
    """The head, and the tile of it."""
    if not PAIRED:
        head, tile = divide(place, grid.tiles)
    elif place < _paired_tiles(grid):
        head, tile = _tile_of_pairs(place, grid)
    else:
        head, tile = _tile_of_tail(place - _paired_tiles(grid), grid, FIRST_IS_LONGEST)
    return head, tile


@triton.jit
def _tile_of_pairs(place: tl.tensor, grid: Grid) -> tl.tuple:
    tiles = plain(grid.tiles)
    head, turn = divide(place, grid.tiles)
    # An odd count leaves each head its middle tile. Every other head runs backwards, so that two of
    # those make a pair.
    turn += (head & tiles & 1) * (tiles - 1 - 2 * turn)
    return head, turn // 2 + (1 - turn % 2) * (tiles - 1 - turn)


@triton.jit
def _tile_of_tail(place: tl.tensor, grid: Grid, FIRST_IS_LONGEST: tl.constexpr) -> tl.tuple:
    rank, head = divide(place, grid.tail)
    tile = rank if FIRST_IS_LONGEST else plain(grid.tiles) - 1 - rank
    return head + grid.heads - plain(grid.tail), tile


@triton.jit
def _paired_tiles(grid: Grid) -> tl.tensor:
    return (grid.heads - plain(grid.tail)) * plain(grid.tiles)


@triton.jit
def _own_share(count: tl.tensor, grid: Grid) -> tl.tensor:
    """Of this many things, dealt out to the blocks in turn."""
    return divide(count + tl.num_programs(0) - 1 - tl.program_id(0), grid.programs)[0]


@triton.jit
def _paired_steps(grid: Grid) -> tl.tensor:
    tiles = _paired_tiles(grid)
    return _own_share((tiles + 1) // 2, grid) + _own_share(tiles // 2, grid)


@triton.jit
def _place_in_tail(step: tl.tensor) -> tl.tensor:
    program = tl.program_id(0)
    return (
        step * tl.num_programs(0)
        + program
        + (1 - step % 2) * (tl.num_programs(0) - 1 - 2 * program)
    )
