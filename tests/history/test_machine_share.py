"""A change is confirmed only for what is left of it once the machine's share is taken out."""

import random
from dataclasses import replace

import pytest

from attnbench.core.results import Ceilings, Conditions
from attnbench.history.changes import analyse
from attnbench.history.load import load_history
from attnbench.store.files import RecordWriter
from attnbench.verdict.unpaired import judge
from history.made_up import outcome, record, run_record, write_asv, write_units


def analysis(results):
    return analyse(load_history(results).machines[0])


def regressions(results):
    return [change.commit for change in analysis(results).changes if change.is_regression]


@pytest.mark.parametrize(
    ("ours", "peer", "blamed"),
    [
        pytest.param([1, 1, 1.04], [1, 1, 1], [2], id="the peer stayed"),
        pytest.param([1, 1, 1.04], [1, 1, 1.02], [], id="the rest is noise"),
        pytest.param([1, 1, 1.1], [1, 1, 1.02], [2], id="the rest is not"),
        pytest.param([1, 0.96, 1], [1, 0.97, 1], [], id="after a fast card"),
        pytest.param([1, 1, 1], [1, 1, 0.9], [], id="a faster peer accuses nobody"),
        pytest.param([1, 1.04, 1.04], [1, 1.02, 1], [1], id="only the machine came back"),
    ],
)
def test_peers_on_the_same_problem_are_the_witnesses(tmp_path, ours, peer, blamed):
    for number, times in enumerate(zip(ours, peer, strict=True)):
        record(tmp_path, number, outcome(times[0]), outcome(times[1], impl="sdpa"))
    assert regressions(tmp_path) == blamed


@pytest.mark.parametrize("torch", ["2.11", "2.12"], ids=["alone", "with an upgrade"])
@pytest.mark.parametrize(("peer", "is_in_doubt"), [(1.005, True), (1.03, False)])
def test_the_machine_clears_a_commit_only_if_most_of_the_change_is_its_own(
    tmp_path, torch, peer, is_in_doubt
):
    record(tmp_path, 0, outcome(1), outcome(1, impl="sdpa"))
    record(tmp_path, 1, outcome(1.035), outcome(peer, impl="sdpa"), torch=torch)
    (change,) = analysis(tmp_path).changes
    assert (change.is_regression, change.is_in_doubt) == (False, is_in_doubt)


def test_a_peer_that_changed_its_way_is_no_witness(tmp_path):
    for number, (seconds, way) in enumerate([(1, "cudnn"), (2, "math")]):
        record(tmp_path, number, outcome(seconds), outcome(seconds, impl="sdpa", backend=way))
    assert regressions(tmp_path) == [1]


@pytest.mark.parametrize(("matmul", "copy", "blamed"), [(0.97, 1, []), (1, 0.97, [1])])
def test_without_a_peer_the_ceiling_that_bounds_the_case_is(tmp_path, matmul, copy, blamed):
    for number, (seconds, flops, size) in enumerate([(1, 1, 1), (1.05, matmul, copy)]):
        peak = Ceilings(bytes_per_second=1e11 * size, flops_per_second={"bf16": 4e12 * flops})
        run = replace(run_record(number), ceilings={"cuda": peak})
        RecordWriter(tmp_path, "box", "env", run).add(outcome(seconds))
    assert regressions(tmp_path) == blamed


@pytest.mark.parametrize(
    ("mhz", "later", "blamed"), [(1965, [], [1]), (1700, [], []), (1700, [1.1], [1])]
)
def test_the_power_cap_excuses_what_the_clock_lost_until_a_later_result(
    tmp_path, mhz, later, blamed
):
    capped = Conditions(throttled=("power cap",), sm_mhz=mhz, max_sm_mhz=1980)
    for number, one in enumerate(
        [outcome(1), outcome(1.1, conditions=capped), *map(outcome, later)]
    ):
        record(tmp_path, number, one)
    assert regressions(tmp_path) == blamed


def test_moves_that_are_each_noise_add_up_within_a_few_commits(tmp_path):
    for number in range(4):
        record(tmp_path, number, outcome(1.02**number))
    (change,) = analysis(tmp_path).changes
    assert (change.kind, change.base, change.end, change.is_regression) == ("creep", 0, 3, True)


def shared_runners(tmp_path, commits, factor=lambda number: 1):
    """As on hosted CI: most runs get a fast machine, and some a slower or a far slower one."""
    rng = random.Random(1)
    machines = [rng.choice([2.1, 2.1, 2.1, 2.5, 2.5, 3.9]) for _ in range(commits)]
    for number, seconds in enumerate(machines):
        write_asv(tmp_path, number, {"time_x": seconds * factor(number) * rng.gauss(1, 0.01)})
    write_units(tmp_path, {"time_x": "seconds"})
    return analysis(tmp_path)


def test_a_case_that_swings_has_that_noise_and_no_spike_is_worse(tmp_path):
    found = shared_runners(tmp_path, 60)
    course = found.courses[0]["value"]
    assert 3.9 / 2.1 < course.noise < 2.5 and course.is_noisy
    assert not any(change.confirmed for change in found.changes)
    figures = [course.figures.at(row) for row in range(60)]
    assert {judge(one, other) for one in figures for other in figures} == {"inconclusive"}


def test_a_step_beyond_the_swings_is_still_confirmed(tmp_path):
    found = shared_runners(tmp_path, 60, lambda number: 3 if number >= 30 else 1)
    (change,) = (each for each in found.changes if each.is_regression)
    assert change.commit in (29, 30)  # the run just before it drew the slowest machine
    figures = found.courses[0]["value"].figures
    assert judge(figures.at(0), figures.at(59)) == "higher"
