import random
from dataclasses import replace
from itertools import accumulate
from operator import mul

import pytest

from attnbench.core.results import Conditions
from attnbench.history.changes import analyse
from attnbench.history.load import load_history
from attnbench.measure.environment import environment_name
from attnbench.store.files import RecordWriter
from history.made_up import outcome, record, record_series, run_record

POWER_CAP = Conditions(throttled=("power cap",))
BRUSHED_CAP = Conditions(throttled=("power cap",), sm_mhz=1965, max_sm_mhz=1980)


def changes(results):
    (machine,) = load_history(results).machines
    return analyse(machine).changes


def test_a_regression_is_open_until_it_is_undone(tmp_path):
    record_series(tmp_path, [1, 1, 1, 1.5, 1.5, 1.5, 1, 1, 1, 1.2, 1.2])
    found = [(c.commit, round(c.ratio, 2), c.worse, c.is_regression) for c in changes(tmp_path)]
    assert found == [(3, 1.5, True, False), (6, 0.67, False, False), (9, 1.2, True, True)]


def test_memory_has_change_points_of_its_own(tmp_path):
    for number, peak in enumerate([0, 0, 0, 100, 100, 300]):
        record(tmp_path, number, outcome(1e-3, peak_bytes=peak))
    found = [(c.column, c.commit, c.ratio, c.is_regression) for c in changes(tmp_path)]
    assert found == [("memory", 3, None, True), ("memory", 5, pytest.approx(3), True)]


def test_an_upgrade_is_not_blamed_on_the_commit(tmp_path):
    for number in range(6):
        new = number >= 3
        record(tmp_path, number, outcome(2e-3 if new else 1e-3), torch="2.12" if new else "2.11")
    (change,) = changes(tmp_path)
    assert (change.commit, change.cause, change.note) == (3, "environment", "torch 2.11 → 2.12")
    assert change.is_in_doubt and not change.is_regression


def test_measuring_a_commit_again_after_an_upgrade_tells_the_two_apart(tmp_path):
    for number in range(3):
        record(tmp_path, number, outcome(1e-3))
    for number, seconds in [(2, 1.1e-3), (3, 2.2e-3), (4, 2.2e-3)]:
        record(tmp_path, number, outcome(seconds), torch="2.12", started=2e9)
    found = [(c.cause, c.base, c.commit, round(c.ratio, 2)) for c in changes(tmp_path)]
    assert found == [("environment", 2, 2, 1.1), ("code", 2, 3, 2.0)]
    assert not any(change.is_in_doubt for change in changes(tmp_path))


def test_a_new_attnbench_is_an_upgrade(tmp_path):
    for number, version in [(0, "0.1.0"), (1, "0.1.0"), (1, "0.2.0"), (2, "0.2.0")]:
        run = run_record(number, started=None if version == "0.1.0" else 2e9)
        run = replace(run, environment=replace(run.environment, attnbench=version))
        writer = RecordWriter(tmp_path, "box", environment_name(run.environment), run)
        writer.add(outcome(1e-3 if version == "0.1.0" else 2e-3))
    (change,) = changes(tmp_path)
    assert change.note == "attnbench 0.1.0 → 0.2.0, on the same commit"
    assert not (change.is_regression or change.is_in_doubt)


def test_another_timer_is_another_environment(tmp_path):
    for number in range(6):
        record(tmp_path, number, outcome(1e-5) if number < 3 else outcome(1.3e-5, timer="events"))
    assert [change.note for change in changes(tmp_path)] == ["timer cupti → events"]


def test_what_moves_with_torchs_kernel_is_the_machine(tmp_path):
    for number in range(6):
        slow = number >= 3
        record(
            tmp_path,
            number,
            outcome(1.1e-3 if slow else 1e-3, impl="sdpa"),
            outcome(2.2e-3 if slow else 2e-3, impl="flash"),
            outcome(3e-3 if slow else 2e-3, impl="mine"),
        )
    assert [change.cause for change in changes(tmp_path)] == ["environment", "environment", "code"]


@pytest.mark.parametrize(
    ("measured", "confirmed"),
    [
        ({}, True),
        ({"timer": "wall"}, False),
        ({"conditions": Conditions(other_processes=1)}, False),
    ],
)
def test_the_latest_result_alone_counts_only_if_it_is_undisturbed(tmp_path, measured, confirmed):
    record_series(tmp_path, [1, 1, 1, 1, 2], **measured)
    assert [(c.commit, c.is_regression) for c in changes(tmp_path)] == [(4, confirmed)]


def test_the_range_covers_commits_that_gave_no_figure(tmp_path):
    record_series(tmp_path, [1, 1, 1])
    record(tmp_path, 3, outcome(status="error", reason="crashed"))
    for number in (4, 5):
        record(tmp_path, number, outcome(2e-3))
    assert [(c.base, c.commit, c.suspects) for c in changes(tmp_path)] == [(2, 4, 2)]


def test_the_interpreters_times_never_change(tmp_path):
    record_series(tmp_path, [1, 1, 1, 9, 9, 9], timer="interpreter")
    assert changes(tmp_path) == []


@pytest.mark.parametrize("peer", [False, True])
@pytest.mark.parametrize("seconds", [1e-4, 2e-3])
@pytest.mark.parametrize("seed", range(5))
def test_a_kernel_being_tuned_shows_every_step_at_its_commit(tmp_path, seed, seconds, peer):
    rng = random.Random(seed)
    # Among them: small ones at both ends, one undone at once, and a commit that changes nothing.
    steps = [0.93, 0.6, 1.07, 1 / 1.07, 1, 1.4, 0.93, 0.92, 1.07]
    for number, level in enumerate(accumulate([seconds, *steps], mul)):
        capped = {"conditions": BRUSHED_CAP} if number in (0, 3, 6, 7) else {}
        ours = outcome(level * rng.uniform(0.995, 1.005), **capped)
        theirs = outcome(seconds * rng.uniform(0.995, 1.005), impl="sdpa")
        record(tmp_path, number, *[ours, theirs][: 1 + peer])
    found = [(c.commit, c.kind, c.cause, c.confirmed, c.ratio) for c in changes(tmp_path)]
    assert found == [
        (number, "step", "code", True, pytest.approx(step, rel=0.01))
        for number, step in enumerate(steps, 1)
        if step != 1
    ]


@pytest.mark.parametrize(
    ("measured", "commits"),
    [({}, [3, 4]), ({"timer": "wall"}, []), ({"conditions": Conditions(other_processes=1)}, [])],
)
def test_a_change_that_is_undone_at_once_is_a_spike_unless_precise(tmp_path, measured, commits):
    record_series(tmp_path, [1, 1, 1, 1.5, 1, 1, 1], **measured)
    assert [(c.commit, c.is_regression) for c in changes(tmp_path)] == [(c, False) for c in commits]


def test_a_series_that_keeps_spiking_is_not_taken_for_precise(tmp_path):
    record_series(tmp_path, [1, 1, 1, 1, 1.2, 1, 1] * 4)
    assert changes(tmp_path) == []


def test_where_torchs_kernel_scatters_so_may_ours(tmp_path):
    rng = random.Random(0)
    for number in range(10):
        noisy = (outcome(1e-3 * rng.gauss(1, 0.02), impl=impl) for impl in ("flash", "sdpa"))
        record(tmp_path, number, *noisy)
    assert changes(tmp_path) == []


@pytest.mark.parametrize(("latest", "alarm"), [(1.08, False), (1.4, True)])
def test_the_power_cap_alone_raises_no_alarm(tmp_path, latest, alarm):
    record_series(tmp_path, [1, 1, 1])
    record(tmp_path, 3, outcome(latest / 1000, conditions=POWER_CAP))
    (change,) = changes(tmp_path)
    assert (change.commit, change.is_regression) == (3, alarm)
    assert "power cap" in change.note


def test_a_short_noisy_call_hides_no_step_in_a_long_one(tmp_path):
    cpu = {"case": {"device": "cpu"}, "timer": "wall"}
    for number, (ours, theirs) in enumerate(
        [(4.4, 93), (4.2, 61), (4.6, 84), (8.3, 60), (8.4, 85)]
    ):
        record(
            tmp_path, number, outcome(ours / 1e3, **cpu), outcome(theirs / 1e6, impl="sdpa", **cpu)
        )
    assert [(c.commit, c.is_regression) for c in changes(tmp_path)] == [(3, True)]


@pytest.mark.parametrize(("is_new_method", "found"), [(False, ["error"]), (True, [])])
def test_an_error_that_now_includes_rounding_is_no_change(tmp_path, is_new_method, found):
    for number in range(6):
        is_later = number >= 3
        figures = {"error": 1e-3 if is_later else 1e-4}
        has_rounding = is_later and is_new_method
        record(tmp_path, number, outcome(1e-3, figures=figures, error_has_rounding=has_rounding))
    assert [change.column for change in changes(tmp_path)] == found
