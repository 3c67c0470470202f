"""A new project's first commits: nothing that got worse or broke may pass for fine."""

import random
from itertools import product
from pathlib import Path

import pytest

from attnbench.core.errors import Exit
from attnbench.core.results import Conditions
from attnbench.history.collate import collate
from attnbench.history.from_records import run_of
from attnbench.history.listing import alarm, find_listed
from attnbench.history.load import History
from attnbench.history.order import Graph
from attnbench.history.plan import Plan
from attnbench.store.files import StoredFile
from history.made_up import outcome, run_record

CPU = {"case": {"device": "cpu"}, "timer": "wall"}
KINDS = {"cpu": (CPU, 0.03), "gpu": ({}, 0.001)}  # how each is timed, and its noise
POSITIONS = [(length, at) for length in range(2, 11) for at in range(length)]


def judge(*cases, torch=None):
    """Each case is a list of outcomes, one a commit. Gives the listing, and the exit status."""
    stored = [
        StoredFile(
            machine="box",
            environment_name="env",
            runs=(run_record(number, torch=torch[number] if torch else "2.11"),),
            results={(one.sweep, one.case.id): one for one in outcomes},
            counters={},
        )
        for number, outcomes in enumerate(zip(*cases, strict=True))
    ]
    machines = collate(map(run_of, stored), Graph({}), Plan())
    history = History(
        project=None,
        repo=Path(),
        graph=Graph({}),
        machines=machines,
        order=[each.commit.hash for each in stored],
        plan=Plan(),
        baselines={},
        warnings=[],
    )
    listing = find_listed(history, None)
    return listing, alarm(listing)


def case(milliseconds, kind="cpu", seed=0, **options):
    """None is a commit at which it crashed."""
    timing, noise = KINDS[kind]
    rng, options = random.Random(seed), timing | options
    crash = {**options, "timer": None, "status": "error", "reason": "crashed"}
    return [
        outcome(each / 1000 * rng.lognormvariate(0, noise), **options) if each else outcome(**crash)
        for each in milliseconds
    ]


def noisy_case(length, seed, **options):
    rng = random.Random(seed)
    return case([rng.lognormvariate(0, 0.6) for _ in range(length)], n=64, **options)


def of_first_case(events):
    return [event for _, event in events if event.track == 0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_slower_commit_is_found_in_every_position(kind):
    for seed, (length, at) in enumerate(pair for pair in POSITIONS if pair[1]):
        slower = case([20] * at + [100] * (length - at), kind, seed)
        listing, status = judge(slower, noisy_case(length, seed))
        (change,) = [c for c in of_first_case(listing.changes) if c.confirmed or c.ratio > 1.2]
        assert (change.commit, change.ratio) == (at, pytest.approx(5, rel=0.15))
        assert change.may_be_regression and status != Exit.OK
        assert change.confirmed == (kind == "gpu" or at < length - 1), (length, at)


@pytest.mark.parametrize("kind", KINDS)
def test_a_slower_commit_that_was_reverted_is_listed_and_closed(kind):
    for seed, (length, at) in enumerate(pair for pair in POSITIONS if 0 < pair[1] < pair[0] - 1):
        listing, status = judge(case([100 if n == at else 20 for n in range(length)], kind, seed))
        assert [(c.commit, c.open) for _, c in listing.changes if c.worse] == [(at, False)]
        assert status == Exit.OK


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_broken_commit_is_found_in_every_position(is_fixed):
    for length, at in POSITIONS:
        end = at + 1 if is_fixed else length
        listing, status = judge(case([None if at <= n < end else 20 for n in range(length)]))
        ((_, failure),) = listing.failures
        assert (failure.commit, failure.fixed) == (at, end if end < length else None)
        broken = Exit.SUBJECT_AT_FAULT if at else Exit.NO_VERDICT
        mended = Exit.OK if length - (end - at) > 1 else Exit.NO_VERDICT  # it takes two to compare
        assert status == (mended if end < length else broken)


def test_a_broken_commit_hides_no_slower_one_wherever_each_is():
    for length in (4, 7):
        for slow in range(1, length):
            for broken in range(length):
                times = [None if n == broken else 100 if n >= slow else 20 for n in range(length)]
                listing, status = judge(case(times, seed=slow))
                assert [failure.commit for _, failure in listing.failures] == [broken]
                blamed = [c.commit for _, c in listing.changes if c.may_be_regression]
                is_visible = {20, 100} <= set(times)
                assert blamed == ([times.index(100)] if is_visible else [])
                assert status != Exit.OK or not is_visible


@pytest.mark.parametrize(("factor", "stays_confirmed"), [(7, True), (1.5, False)])
def test_later_noise_never_makes_a_regression_vanish(factor, stays_confirmed):
    for seed in range(4):
        slower = case([20] * 2 + [20 * factor] * 8, seed=seed)
        others = [noisy_case(10, seed + 10 * k, impl=f"other{k}") for k in range(3)]
        for length in range(4, 11):
            listing, _ = judge(*(each[:length] for each in (slower, *others)))
            (change,) = of_first_case(listing.changes)
            assert change.commit == 2 and change.may_be_regression
            assert change.confirmed or not stays_confirmed


def test_a_regression_within_a_cases_own_noise_is_unconfirmed_and_the_noise_is_named():
    listing, status = judge(case([5, 40, 5, 30, 6, 5, 36, 38]))
    assert [(c.commit, c.confirmed) for _, c in listing.changes if c.open] == [(6, False)]
    assert (status, len(listing.noisy)) == (Exit.NO_VERDICT, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_ordinary_noise_raises_no_alarm(kind):
    statuses = [judge(case([20] * (2 + seed % 9), kind, seed))[1] for seed in range(90)]
    assert Exit.SUBJECT_AT_FAULT not in statuses
    assert statuses.count(Exit.NO_VERDICT) <= 2


def test_a_busy_machine_is_no_verdict():
    listing, status = judge(case([5, 5, 94, 94]), case([1, 1, 9, 9], impl="sdpa"))
    assert "busy" in of_first_case(listing.changes)[0].doubt
    assert status == Exit.NO_VERDICT


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("ours", "peer", "torch", "status"),
    [
        ([2, 2, 2, 6, 6, 6], [1, 1, 1, 3, 3, 3], "111111", Exit.OK),
        ([2, 2, 2, 6, 2, 2], [1, 1, 1, 3, 1, 1], "111111", Exit.OK),
        ([2, 2, 2, 6, 6, 6], [1, 1, 1, 3, 1, 1], "111111", Exit.SUBJECT_AT_FAULT),
        ([2, 2, 6, 6, 6, 6], [1, 1, 3, 3, 1, 1], "111122", Exit.NO_VERDICT),
        ([2, 2, 6, 6, 3, 3], [1, 1, 3, 3, 1, 1], "111111", Exit.NO_VERDICT),
    ],
)
def test_a_peer_excuses_a_slowdown_only_while_it_shares_it(kind, ours, peer, torch, status):
    assert judge(case(ours, kind), case(peer, kind, impl="sdpa"), torch=torch)[1] == status


@pytest.mark.parametrize("results", range(1, 14))
def test_a_slowdown_that_was_reverted_and_landed_again(results):
    listing, status = judge(case([20, 100, 20] + [100] * results, seed=results))
    (change,) = [c for _, c in listing.changes if c.may_be_regression]
    assert (change.commit, change.ratio) == (3, pytest.approx(5, rel=0.15))
    assert status == (Exit.SUBJECT_AT_FAULT if results >= 4 else Exit.NO_VERDICT)
    assert all(ratio < 40 for _, _, ratio in listing.noisy)


def test_no_order_of_fast_and_slow_commits_that_ends_slower_passes_for_fine():
    for times in product((20, 100), repeat=7):
        status = judge(case(times))[1]
        is_slower = times[-1] > min(times)
        assert status != (Exit.OK if is_slower else Exit.SUBJECT_AT_FAULT), times


def test_a_card_whose_state_is_unknown_is_not_taken_for_undisturbed():
    unknown = Conditions(unknown=("processes",))
    assert judge(case([1, 1, 1, 1.3], "gpu"))[1] == Exit.SUBJECT_AT_FAULT
    assert judge(case([1, 1, 1, 1.3], "gpu", conditions=unknown))[1] == Exit.NO_VERDICT


def test_a_case_that_ran_and_is_now_skipped_is_broken():
    skip = outcome(status="skipped", reason="unsupported")
    assert judge([outcome(1e-3), skip])[1] == Exit.SUBJECT_AT_FAULT
    assert judge([skip, skip], case([20, 20], n=2048))[1] == Exit.OK
    assert judge([skip, skip])[1] == Exit.NO_VERDICT


def test_a_slowdown_that_came_with_an_upgrade_is_no_verdict_unless_a_peer_shares_it():
    times, torch = [1, 1, 2, 2], ["2.11", "2.11", "2.12", "2.12"]
    ours = case(times, "gpu")
    assert judge(ours, case([1] * 4, "gpu", impl="sdpa"), torch=torch)[1] == Exit.NO_VERDICT
    assert judge(ours, case(times, "gpu", impl="sdpa"), torch=torch)[1] == Exit.OK


def test_a_break_that_came_with_an_upgrade_or_in_a_peer_is_not_the_commits():
    listing, status = judge(case([20, 20, None]), torch=["2.11", "2.11", "2.12"])
    assert [(f.cause, f.note) for _, f in listing.failures] == [
        ("environment", "torch 2.11 → 2.12")
    ]
    assert status == Exit.NO_VERDICT
    assert judge(case([20] * 3), case([20, 20, None], impl="sdpa"))[1] == Exit.OK
