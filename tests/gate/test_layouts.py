"""Green means that both sides were really compared, however the repository is laid out."""

import json
import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from attnbench.cli.gate import command
from attnbench.core.errors import AttnbenchError
from attnbench.measure import process
from attnbench.project.outside import can_trace
from gate.layouts import (
    EDITS,
    FLAWS,
    NEW,
    REMOVED,
    ROUTES,
    SLOW,
    Layout,
    changed,
    commit_both,
    python_path,
    spent,
)

SEEDS = int(os.environ.get("ATTNBENCH_LAYOUT_SEEDS", 10))
GREEN, RED, NO_VERDICT = 0, 1, 3
WORKER = Path(__file__).with_name("torchless_worker.py")
TRACED = pytest.mark.skipif(not can_trace(), reason="needs strace")


def is_watched(route):
    """Whatever else changes. The first needs strace, and the second a file that stays in place."""
    return route not in ("built from the work tree", "another clone", "unused source")


@pytest.fixture
def gate(repo, monkeypatch, capfd):
    """Gates `head` against `base`, and gives the exit status and the report."""

    def gate(base, head, *, head_ref=None, real_workers=False, **options):
        commit_both(repo, base, head)
        monkeypatch.chdir(repo.path / head.root)
        monkeypatch.setenv("PYTHONPATH", python_path(repo, head))
        if not real_workers:
            monkeypatch.setattr(process, "BOOT_SCRIPT", WORKER)
        with pytest.raises((typer.Exit, AttnbenchError)) as ended:
            command(base="main", head=head_ref, as_json=True, **options)
        assert ended.type is typer.Exit, ended.value
        return ended.value.exit_code, json.loads(capfd.readouterr().out)

    return gate


def said(report):
    return " ".join([report["reason"], *report["notes"], *map(str, report["cases"])])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_ordinary_change_hides_a_fourfold_slowdown(gate, seed):
    draw = random.Random(seed)
    base = Layout(
        route=draw.choice([*filter(is_watched, ROUTES), *["inline"] * 5]),
        flaw=draw.choice([*FLAWS, *[None] * 12]),
        accept=draw.choice([(), (spent(),)]),
    )
    edits = draw.sample(sorted(EDITS), draw.randint(0, 5))
    if base.flaw in ("sweep", "no settings"):
        edits = [edit for edit in edits if edit != "loosen the threshold"]  # the base sets none
    reworded = [(), (spent(),), (spent("safer softmax"),), (spent(up_to="800%"),)]
    # Its author excuses whatever the gate calls removed.
    accept = (
        *(draw.choice(reworded) if base.accept and base.flaw != "no settings" else ()),
        REMOVED,
    )
    head = changed(base, *edits, seconds=SLOW, accept=accept)
    # No commit has a slowdown that lies in an ignored file.
    head_ref = None if base.route.startswith("ignored") else draw.choice([None, "change"])
    status, report = gate(base, head, head_ref=head_ref)
    assert status in (RED, NO_VERDICT), (base, edits, report)


@pytest.mark.parametrize(
    ("base", "edits"),
    [
        (Layout(flaw="no settings"), ["rename the module"]),
        (Layout(flaw="settings"), ["move the sweeps", "rename the package"]),
        (Layout(flaw="sweep"), ["rename the sweep", "rename the module"]),
        (
            Layout(flaw="sources"),
            ["move the sources", "rename the package", "rename the implementation"],
        ),
        (Layout(flaw="call"), ["drop a knob"]),
        (Layout(route="installed copy"), ["move the project"]),
        (Layout(route="data from the folder"), ["move the project"]),
        (Layout(), ["move the project", "rename the sweep", "loosen the threshold"]),
    ],
)
def test_nor_do_these_rarer_ones(gate, base, edits):
    status, report = gate(base, changed(base, *edits, seconds=SLOW, accept=(REMOVED,)))
    assert status in (RED, NO_VERDICT), report


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        ("second source", RED, "slower"),
        ("path from the file", RED, "slower"),
        ("data from the file", RED, "slower"),
        ("relative link", RED, "slower"),
        ("built", RED, "slower"),
        ("PYTHONPATH", NO_VERDICT, 'add "lib" to "sources"'),
        ("path from the folder", RED, "slower"),
        ("absolute link", RED, "slower"),
        ("data from the folder", RED, "slower"),
        ("data that Python does not see", RED, "slower"),
        ("data from the work tree", NO_VERDICT, "lib/table.txt is read from the work tree"),
        ("work tree's data that Python does not see", NO_VERDICT, "lib/table.txt is read from"),
        pytest.param(
            "built from the work tree", NO_VERDICT, "lib/helper.py is read from", marks=TRACED
        ),
        ("another clone", NO_VERDICT, "other/lib/helper.py, which was installed from this"),
        ("installed copy", NO_VERDICT, "was installed from this repository"),
        ("ignored", NO_VERDICT, "src/mypkg/generated.py, which git ignores"),
        ("ignored, with a fallback", NO_VERDICT, "src/mypkg/generated.py, which git ignores"),
    ],
)
def test_each_route_is_compared_or_refused_by_name(gate, route, status, message):
    base = Layout(route=route)
    found, report = gate(base, changed(base, seconds=SLOW))
    assert (found, message in said(report)) == (status, True), report


def test_a_real_worker_is_watched_too_and_the_refusal_is_saved(gate, repo, tmp_path):
    base, saved = Layout(route="PYTHONPATH"), tmp_path / "saved.json"
    status, report = gate(base, changed(base, seconds=SLOW), real_workers=True, save=saved)
    assert status == NO_VERDICT and 'add "lib" to "sources"' in report["reason"]
    replayed = repo.run("attnbench", "gate", "--replay", saved, "--json")
    assert (replayed.returncode, json.loads(replayed.stdout)) == (NO_VERDICT, report)


def test_green_names_the_edited_code_that_no_case_loaded(gate):
    status, report = gate(
        Layout(route="unused source"), Layout(route="unused source", seconds=SLOW)
    )
    assert (status, report["notes"]) == (
        GREEN,
        ["Not compared: the change edits lib/helper.py, which no case was seen to load."],
    )


def test_the_change_that_lists_the_forgotten_folder_is_compared(gate):
    status, report = gate(Layout(route="PYTHONPATH"), Layout(route="second source"))
    assert status == GREEN and {case["verdict"] for case in report["cases"]} == {"same"}
    assert "Not compared" not in said(report)


@pytest.mark.parametrize(
    "edits",
    [
        ["rename the implementation"],
        ["rename the implementation", "rename the function", "rename the package"],
        ["rename the sweep", "move the sweeps", "move the sources", "rename a knob"],
        ["add a knob"],
    ],
    ids=", ".join,
)
def test_a_rename_alone_is_green_and_needs_no_excuse(gate, edits):
    status, report = gate(Layout(), changed(Layout(), *edits))
    assert status == GREEN and "was seen to load" not in said(report), report
    old = next(case for case in report["cases"] if case["id"].startswith("mine/"))
    assert (old["sweep"], old["verdict"]) == ("main", "same")


def test_new_shapes_take_the_place_of_old_ones(gate):
    status, report = gate(Layout(), changed(Layout(), "change the shapes", accept=(REMOVED,)))
    verdicts = [case["verdict"] for case in report["cases"]]
    assert (status, verdicts) == (GREEN, ["accepted", "accepted", "new", "new"])


def test_another_kernel_in_the_old_ones_place_can_say_so(gate):
    other = {"match": {"impl": "fused"}, "metric": "new", "reason": "another algorithm"}
    edits = "rename the implementation", "rename the function"
    status, report = gate(
        Layout(), changed(Layout(), *edits, seconds=SLOW, accept=(REMOVED, other))
    )
    assert status == GREEN and "another algorithm" in said(report)


@pytest.mark.parametrize("flaw", ["import", "call", "build"])
@pytest.mark.parametrize(("accept", "status"), [((), NO_VERDICT), ((NEW,), GREEN)])
def test_a_change_that_mends_the_base_merges_by_saying_so(gate, flaw, accept, status):
    base = Layout(flaw=flaw)
    found, report = gate(base, changed(base, accept=accept))
    assert found == status, report
    assert ("mends the base" if accept else "`metric: new`") in said(report)


def test_an_excuse_for_the_base_does_not_cover_a_base_that_runs(gate):
    assert gate(Layout(), Layout(seconds=SLOW, accept=(NEW,)))[0] == RED


def test_a_kernel_that_fails_on_both_sides_is_no_verdict(gate):
    base = Layout(flaw="import")
    status, report = gate(base, replace(base, accept=(NEW,)))
    assert status == NO_VERDICT and "each side fails: cannot import mypkg" in said(report)
