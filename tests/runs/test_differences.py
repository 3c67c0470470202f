import json
import math
from dataclasses import replace
from statistics import median

import pytest

import attnbench
from attnbench.core.results import Conditions, Kernel
from runs.made_up import MACHINE, outcome, results
from support import ROOT

RELEASED = ROOT / "tests" / "released" / "41e700f" / "run.json"
SKIP, WRONG = ({"seconds": None, "status": each, "reason": "why"} for each in ("skipped", "wrong"))
CAPPED, SHARED = Conditions(throttled=("power cap",)), Conditions(other_processes=1)


def compared(before, after, **fields):
    old, new = (outcome("sdpa", **{"seconds": 1e-3, **each}) for each in (before, after))
    return results(old).compare(results(new, **fields))


@pytest.mark.parametrize(
    ("before", "after", "verdict", "status"),
    [
        ({}, {"seconds": 1.03e-3}, "same", 0),
        ({}, {"seconds": 1.04e-3}, "slower", 1),
        ({}, {"seconds": 0.96e-3}, "faster", 0),
        ({"seconds": 10e-6}, {"seconds": 10.5e-6}, "same", 0),
        ({"timer": "loop"}, {"timer": "loop", "seconds": 1.04e-3}, "same", 0),
        ({"timer": "wall"}, {"timer": "wall", "seconds": 1.25e-3}, "same", 0),
        ({"timer": "wall"}, {"timer": "wall", "seconds": 1.6e-3}, "inconclusive", 3),
        ({"timer": "wall"}, {"timer": "wall", "seconds": 2e-3}, "slower", 1),
        ({}, {"samples": (0.9e-3, 1.1e-3, 1.3e-3)}, "inconclusive", 3),
        ({}, {"seconds": 1.1e-3, "conditions": CAPPED}, "inconclusive", 3),
        ({}, {"seconds": 1.5e-3, "conditions": CAPPED}, "slower", 1),
        ({"conditions": SHARED}, {}, "inconclusive", 3),
        ({}, {"timer": "events"}, "inconclusive", 3),
        ({"peak_bytes": 100}, {"peak_bytes": 200}, "more-memory", 1),
        ({}, WRONG, "broken", 1),
        ({}, SKIP, "broken", 1),
        (WRONG, WRONG, "inconclusive", 3),
        (SKIP, {}, "new", 3),
        ({"timer": "interpreter"}, {"timer": "interpreter", "seconds": 1.0}, "skipped", 3),
    ],
)
def test_verdicts(before, after, verdict, status):
    found = compared(before, after)
    assert ([row["verdict"] for row in found.rows], found.exit_status) == ([verdict], status)
    assert ("reproduce: attnbench run s --case sdpa/" in repr(found)) == (
        status == 1 or verdict == "inconclusive"
    )


@pytest.mark.parametrize(("ours", "verdict"), [(1.04e-3, "inconclusive"), (1.1e-3, "slower")])
def test_what_the_peers_share_of_a_change_is_the_machines(ours, verdict):
    before = results(outcome("flash", 1e-3), outcome("sdpa", 1e-3))
    row, _ = before.compare(results(outcome("flash", ours), outcome("sdpa", 1.02e-3))).rows
    assert row["verdict"] == verdict
    assert ("the machine itself was 1.02× slower" in (row["reason"] or "")) == (verdict != "slower")


def test_real_noise_between_processes_is_never_a_change():
    recording = json.loads((ROOT / "tools" / "data" / "h100-same-code.json").read_text())
    for case in recording["cases"]:
        runs = [
            {"samples": tuple(sample for each in pair["rounds"] for sample in each[side])}
            for pair in case["pairs"]
            for side in ("base", "head")
        ]
        runs.sort(key=lambda run: median(run["samples"]))
        assert compared(runs[0], runs[-1]).rows[0]["verdict"] == "same", case["id"]


def test_it_names_what_differs_and_allows_more_between_machines():
    other = replace(MACHINE, host="elsewhere", torch="2.12")
    before, after = {"library": "fa 1"}, {"library": "fa 2", "seconds": 1.04e-3}
    found = compared(before, after, environment=other)
    assert {name: each["after"] for name, each in found.environment.items()} == {
        "host": "elsewhere",
        "torch": "2.12",
        "fa": "2",
    }
    assert (found.rows[0]["verdict"], found.rows[0]["ratio"]) == ("same", pytest.approx(1.04))
    assert "2 to 2.12" in repr(found)


def test_causes_come_with_the_costliest_first():
    main = Kernel(name="main", registers=168, spills=0, launches=1, seconds=9e-4)
    same, gone = Kernel(name="same", seconds=5e-5), Kernel(name="gone", seconds=5e-5)
    after = (
        replace(main, registers=128, spills=238, seconds=1.3e-3),
        replace(same, seconds=5.2e-5),
        Kernel(name="copy", seconds=4e-5),
    )
    found = compared(
        {"kernels": (main, same, gone), "backend": "cudnn"},
        {"kernels": after, "backend": "flash", "seconds": 1.4e-3},
    )
    assert found.rows[0]["causes"] == [
        "back end cudnn to flash",
        "kernel slower (900 µs to 1.3 ms, registers 168 to 128, spills 0 to 238): main",
        "kernel added (40 µs): copy",
        "kernel removed (50 µs): gone",
    ]
    assert "1.40× slower" in repr(found)
    assert "1.40× faster" in repr(compared({"seconds": 1.4e-3}, {}))


def test_cases_are_matched_across_sweeps_and_none_is_lost_unseen():
    kept, dropped, declined = (outcome(impl, 1e-3) for impl in ("sdpa", "naive", "flex"))
    after = results(replace(kept, sweep="one-off"), left_out=[declined.case.id])
    found = results(kept, dropped, declined).compare(after)
    assert [row["verdict"] for row in found.rows] == ["same", "removed", "broken"]
    assert results(kept).compare(results(kept, complete=False)).exit_status == 3


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (["old"], ["new"], 3),
        (["flex"], [], 3),
        ([], ["mine"], 3),
        ([], ["flash"], 3),
        ([], ["flex"], 0),
    ],
)
def test_a_peer_that_agrees_does_not_vouch_for_what_was_not_compared(before, after, status):
    def run(names):
        peer = outcome("sdpa", 1e-3)
        return results(peer, *(replace(peer, case=replace(peer.case, impl=n)) for n in names))

    old, new = run(before), run(after)
    found = old.compare(new)
    assert (found.exit_status, "Not compared" in repr(found)) == (status, bool(status))


@pytest.mark.parametrize(("reason", "status"), [("apex is not installed", 0), ("no masks", 3)])
def test_only_an_optional_kernel_may_skip_both_runs(reason, status):
    skipped = outcome("sdpa", None, status="skipped", reason=reason)
    run = results(outcome("sdpa", 1e-3), replace(skipped, case=replace(skipped.case, impl="mine")))
    assert run.compare(run).exit_status == status


@pytest.mark.parametrize(
    ("before", "verdict"), [("a", "slower"), ("b", "inconclusive"), ("", "slower")]
)
def test_times_of_different_captures_are_not_compared(before, verdict):
    def run(seconds, digest):
        one = outcome("sdpa", seconds)
        return results(replace(one, case=replace(one.case, inputs_digest=digest)))

    assert run(1e-3, before).compare(run(2e-3, "a")).rows[0]["verdict"] == verdict


def test_a_run_of_the_first_release_opens_whole_however_it_was_saved(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(RELEASED.read_text(), encoding="utf-8-sig", newline="\r\n")
    old = attnbench.load(path)
    assert old.rows == json.loads(RELEASED.read_text())["cases"]
    assert [row["ratio"] for row in old.compare(old).rows] == [1] * 5


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: run.update(version=2), "needs a newer attnbench"),
        (lambda run: run.pop("environment"), "environment: Field required"),
        (lambda run: run["cases"][1].update(samples=[math.nan]), "cases.1.samples.0"),
        (lambda run: run["cases"][1].update(samples=[]), "cases.1: samples"),
        (lambda run: run["cases"][0].update(id="x"), "'x' is not a case's id"),
        (lambda run: run["cases"][0].update(error={"rms": "x"}), "cases.0.figures.error"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, edit, message):
    run = json.loads(RELEASED.read_text())
    edit(run)
    (tmp_path / "run.json").write_text(json.dumps(run))
    with pytest.raises(attnbench.UsageError, match=message):
        attnbench.load(tmp_path / "run.json")
