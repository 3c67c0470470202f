import math

import numpy as np
import pytest

from attnbench.verdict.steps import find_shifts, noise_level, scatter

FLOOR = math.log(1.02)


def shifts(values, *, noise=0.003, seed=0, breaks=()):
    series = np.log(values) + np.random.default_rng(seed).normal(0, noise, len(values))
    return find_shifts(series, noise=noise_level(series, noise), floor=FLOOR, breaks=breaks)


def steps(values, **options):
    found = shifts(values, **options)
    return [(each.kind, each.first, round(math.exp(each.after - each.before), 1)) for each in found]


def test_scatter_is_the_standard_deviation_whatever_the_steps():
    noise = np.random.default_rng(0).normal(0, 0.01, 5000)
    assert scatter(noise) == pytest.approx(0.01, rel=0.05)
    assert scatter(noise + np.arange(5000) // 50) == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("noise", [0.003, 0.03])
@pytest.mark.parametrize("length", [8, 60])
def test_noise_alone_is_almost_never_a_change(length, noise):
    assert sum(bool(shifts([1] * length, noise=noise, seed=seed)) for seed in range(200)) <= 1


def test_a_small_step_is_found_at_its_commit():
    found = [shifts([1] * 20 + [1.03] * 10, seed=seed) for seed in range(100)]
    assert sum([(s.kind, s.first) for s in each] == [("step", 20)] for each in found) >= 97


def test_a_step_under_the_floor_is_not_reported():
    assert shifts([1] * 30 + [1.01] * 30, noise=0.0005) == []


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("height", [0.5, 3])
def test_a_single_spike_is_no_step(height, noise):
    assert shifts([1] * 10 + [height] + [1] * 10, noise=noise) == []


@pytest.mark.parametrize("spike_at", [8, 10, 11])
def test_a_spike_beside_a_step_does_not_move_it(spike_at):
    values = [1] * 10 + [2] * 10
    values[spike_at] *= 1.6
    for seed in range(10):
        assert steps(values, seed=seed) == [("step", 10, 2.0)]


def test_each_commit_of_a_short_history_may_be_a_step():
    assert steps([8, 4, 4, 2, 1, 1, 0.5, 0.25]) == [("step", at, 0.5) for at in (1, 3, 4, 6, 7)]


def test_a_level_that_comes_back_is_two_steps():
    assert steps([1] * 10 + [2] * 3 + [1] * 10) == [("step", 10, 2.0), ("step", 13, 0.5)]


def test_where_spikes_are_common_a_run_of_them_is_no_step():
    busy = [1, 1, 1, 1, 1, 1.5, 1, 1, 1.4, 1, 1, 1, 1, 1, 1.5, 1.5, 1, 1, 1.3, 1, 1, 1, 1, 1]
    assert steps(busy * 2 + [1.2] * 12) == [("step", 48, 1.2)]


@pytest.mark.parametrize("noise", [0, 0.002, 0.01])
def test_a_slope_is_one_creep(noise):
    (creep,) = shifts([1] * 10 + [1.005**at for at in range(40)] + [1.005**40] * 10, noise=noise)
    assert creep.kind == "creep"
    assert creep.first <= 18 and creep.last >= 42
    assert math.exp(creep.after - creep.before) == pytest.approx(1.22, abs=0.04)


def test_steps_that_each_passed_the_gate_add_up():
    (creep,) = shifts(np.repeat(1.015 ** np.arange(5), 8), noise=0.001)
    assert (creep.kind, creep.first, creep.last) == ("creep", 8, 32)
    assert math.exp(creep.after - creep.before) == pytest.approx(1.061, abs=0.005)


def test_small_upgrades_are_no_creep():
    assert shifts(np.repeat(1.015 ** np.arange(5), 8), noise=0.001, breaks={8, 16, 24, 32}) == []
