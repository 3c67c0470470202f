"""The Hopper kernels' order of tiles, which is plain Triton and so runs anywhere."""

import pytest
import torch
import triton
import triton.language as tl

from attnkernels.hardware import Hardware
from attnkernels.hopper.schedule import Schedule, count_steps, locate_tile, plan_schedule
from kernels.exactness import DEVICE

SMALL = Hardware("a small card", (9, 0), 6, 227 * 1024)


@triton.jit(do_not_specialize=["heads", "tiles", "tail"])
def visit(visits, owners, heads, tiles, tail, PAIRED: tl.constexpr):
    for step in range(count_steps(heads, tiles, tail, PAIRED)):
        head, tile = locate_tile(step, heads, tiles, tail, PAIRED)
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


@pytest.mark.parametrize("tiles", [3, 8, 11])
def test_causal_work_is_within_one_pair_of_even(tiles):
    even = 7 * tiles * (tiles + 1) / 2 / SMALL.multiprocessors
    assert most_work(plan_schedule(SMALL, 7, tiles, True), 7, tiles) <= even + tiles + 1


def test_a_tail_shortens_a_last_round_that_is_nearly_empty():
    schedule = plan_schedule(SMALL, 2, 7, True)
    assert most_work(schedule, 2, 7) < most_work(schedule._replace(tail=0), 2, 7)


def test_a_single_round_of_causal_tiles_takes_the_whole_card():
    schedule = plan_schedule(SMALL, 2, 4, True)
    assert most_work(schedule, 2, 4) == 4
    assert (follow(schedule, 2, 4)[0] == 1).all()
