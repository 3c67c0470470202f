"""The Hopper kernels' order of tiles, which is plain Triton and so runs anywhere."""

import random

import pytest
import torch
import triton
import triton.language as tl

from attnkernels.common.mask_building import list_blocks
from attnkernels.common.mask_lists import EMPTY, FULL, SLOTS
from attnkernels.hopper.division import divide, with_reciprocal
from attnkernels.hopper.schedule import (
    Grid,
    Schedule,
    count_steps,
    draw_place,
    locate_tile,
    plan_schedule,
    tile_at,
)
from flash.exactness import DEVICE

PROGRAMS = 6


@triton.jit(do_not_specialize=["heads", "tiles", "tail"])
def visit(visits, owners, heads, tiles, tail, PAIRED: tl.constexpr):
    grid = Grid(heads, tiles, tail, tl.num_programs(0))
    for step in range(count_steps(grid, PAIRED)):
        head, tile = locate_tile(step, grid, PAIRED)
        tl.atomic_add(visits + head * tiles + tile, 1)
        tl.store(owners + head * tiles + tile, tl.program_id(0))


def follow(schedule, heads, tiles):
    visits, owners = torch.zeros(2, heads, tiles, dtype=torch.int32, device=DEVICE)
    visit[(schedule.programs,)](visits, owners, heads, tiles, schedule.tail, schedule.paired)
    return visits.cpu(), owners.cpu()


def most_work(schedule, heads, tiles):
    owners = follow(schedule, heads, tiles)[1]
    cost = torch.arange(1, tiles + 1).expand_as(owners)
    return max(int(cost[owners == program].sum()) for program in range(schedule.programs))


@pytest.mark.parametrize("tiles", [1, 2, 3, 8])
@pytest.mark.parametrize(("paired", "tail"), [(False, 0), (True, 0), (True, 2), (True, 7)])
def test_every_tile_is_taken_once(tiles, paired, tail):
    assert (follow(Schedule(6, paired, tail, 1), 7, tiles)[0] == 1).all()


@triton.jit(do_not_specialize=["heads", "tiles", "tail"])
def visit_by_tickets(visits, taken, heads, tiles, tail, PAIRED: tl.constexpr):
    grid, step = Grid(heads, tiles, tail, tl.num_programs(0)), tl.program_id(0) * 0
    place = draw_place(step - 1, taken, step, grid, PAIRED)
    while place < heads * tiles:
        head, tile = tile_at(place, grid, PAIRED, True)
        tl.atomic_add(visits + head * tiles + tile, 1)
        step += 1
        place = draw_place(place, taken, step, grid, PAIRED)


@pytest.mark.parametrize("tiles", [1, 2, 3, 8])
@pytest.mark.parametrize(("paired", "tail"), [(False, 0), (True, 0), (True, 2), (True, 7)])
def test_every_tile_is_drawn_once(tiles, paired, tail):
    visits = torch.zeros(7, tiles, dtype=torch.int32, device=DEVICE)
    visit_by_tickets[(PROGRAMS,)](visits, visits.new_zeros(1), 7, tiles, tail, paired)
    assert (visits == 1).all()


@triton.jit(do_not_specialize=["heads", "tiles", "tail", "programs"])
def visit_by_reciprocals(visits, heads, tiles: tl.uint64, tail: tl.uint64, programs: tl.uint64):
    grid = Grid(heads, tiles.to(tl.uint64), tail.to(tl.uint64), programs.to(tl.uint64))
    for step in range(count_steps(grid, True)):
        head, tile = locate_tile(step, grid, True)
        tl.atomic_add(visits + head * tiles.to(tl.int32) + tile, 1)


@pytest.mark.parametrize(
    ("programs", "heads", "tiles"),
    [pytest.param(264, 45, 18, marks=pytest.mark.thorough), (6, 7, 5), (6, 9, 4)],
)
def test_every_tile_is_taken_once_with_the_hosts_reciprocals(programs, heads, tiles):
    visits = torch.zeros(heads, tiles, dtype=torch.int32, device=DEVICE)
    sizes = tiles, plan_schedule(programs, heads, tiles, True).tail, programs
    visit_by_reciprocals[(programs,)](visits, heads, *map(with_reciprocal, sizes))
    assert (visits == 1).all()


@pytest.mark.parametrize("tiles", [3, 8, 11])
def test_causal_work_is_within_one_pair_of_even(tiles):
    even = 7 * tiles * (tiles + 1) / 2 / PROGRAMS
    assert most_work(plan_schedule(PROGRAMS, 7, tiles, True), 7, tiles) <= even + tiles + 1


def test_a_tail_shortens_a_last_round_that_is_nearly_empty():
    schedule = plan_schedule(PROGRAMS, 2, 7, True)
    assert most_work(schedule, 2, 7) < most_work(schedule._replace(tail=0), 2, 7)


def test_a_single_round_of_causal_tiles_takes_the_whole_card():
    schedule = plan_schedule(PROGRAMS, 2, 4, True)
    assert most_work(schedule, 2, 4) == 4
    assert (follow(schedule, 2, 4)[0] == 1).all()


@triton.jit
def divide_each(counts, divisors, results, SIZE: tl.constexpr):
    each = tl.arange(0, SIZE)
    quotients, rest = divide(tl.load(counts + each), tl.load(divisors + each))
    tl.store(results + 2 * each, quotients)
    tl.store(results + 2 * each + 1, rest)


def test_a_reciprocal_divides_exactly():
    dice, most = random.Random(0), 2**31 - 1
    divisors = [1, 2, 3, most, *(dice.randint(1, most >> dice.randrange(31)) for _ in range(252))]
    pairs = [(n, d) for d in divisors for n in (0, most // d * d - 1, most // d * d, most)]
    counts = torch.tensor([n for n, _ in pairs], dtype=torch.int32, device=DEVICE)
    sent = torch.tensor([with_reciprocal(d) for _, d in pairs], dtype=torch.uint64, device=DEVICE)
    results = counts.new_empty(len(pairs), 2)
    divide_each[(1,)](counts, sent, results, len(pairs))
    assert results.tolist() == [list(divmod(*pair)) for pair in pairs]


def test_a_masks_rows_and_columns_are_ranked_by_their_blocks():
    is_listed = torch.rand(1, 2, 130, 3, generator=torch.Generator().manual_seed(0)) < 0.5
    slots = torch.where(is_listed, FULL.value, EMPTY.value).to(DEVICE, torch.int32)
    by_query, by_key = (lists[..., SLOTS.value, -1].tolist() for lists in list_blocks(slots))
    assert by_query == is_listed.sum(3).argsort(stable=True).tolist()
    assert by_key == is_listed.sum(2).argsort(stable=True, descending=True).tolist()
