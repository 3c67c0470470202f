"""What the project and its repository add to the results: removed cases, and dropped commits."""

import shutil
from dataclasses import replace

import pytest

from attnbench.history.changes import analyse
from attnbench.history.findings import find_findings
from attnbench.history.listing import find_listed
from attnbench.history.load import load_history
from attnbench.project.git import read_commit
from history.made_up import commit, outcome, record

CONFIG = '{"results_dir": "out", "attnbench": {"sources": ["src"]}}'
SWEEP = """\
implementations: {{mine: "mypkg:forward"}}
matrix: {{impl: [mine, naive], seq_len: {}, head_dim: 64, heads: 8}}
baseline: naive
"""
SLOWER = "mine}, metric: time, up_to: 60%"


def regressions(results):
    listing = find_listed(load_history(results), None)
    return [change.commit for _, change in listing.changes if change.is_regression]


@pytest.mark.parametrize(
    ("files", "later_runs", "is_open"),
    [
        ({"main": SWEEP.format("2k")}, 1, False),  # the case left its sweep
        ({"other": SWEEP.format("2k")}, 1, False),  # the sweep was deleted
        ({"main": SWEEP.format("[1k, 2k]")}, 3, True),  # later runs were partial
        ({"extra/main": SWEEP.format("1k"), "other": ""}, 3, True),
        ({"main": "matrix: ["}, 1, True),
        ({}, 1, True),
        ({}, 2, False),
    ],
)
def test_only_a_case_that_was_removed_closes_its_regression(repo, files, later_runs, is_open):
    repo.write({"asv.conf.json": CONFIG, **{f"configs/{k}.yaml": v for k, v in files.items()}})
    for number, seconds in enumerate([1e-3, 1e-3, 2e-3]):
        record(repo.path / "out", number, outcome(seconds, impl="mine"))
    for number in range(3, 3 + later_runs):
        sweep = "other" if "other" in files else "main"
        record(repo.path / "out", number, outcome(1e-3, impl="mine", n=2048, sweep=sweep))
    assert regressions(repo.path / "out") == [2] * is_open


@pytest.mark.parametrize(
    ("entries", "reasons"),
    [
        ({3: SLOWER}, ["at 3", ""]),  # it is spent by the second
        ({3: SLOWER, 6: SLOWER}, ["at 3", "at 6"]),
        ({8: SLOWER}, ["", "at 8"]),  # written afterwards
        ({0: SLOWER}, ["", ""]),
        ({3: "mine}, metric: time, up_to: 40%"}, ["", ""]),
        ({3: "mine}, metric: memory, up_to: 60%"}, ["", ""]),
        ({3: "naive}, metric: time, up_to: 60%"}, ["", ""]),
    ],
)
def test_an_accepted_regression_stays_open_and_shows_its_reason(repo, entries, reasons):
    written = []
    for number, seconds in enumerate([1e-3] * 3 + [1.5e-3] * 3 + [2e-3] * 3):
        if number in entries:
            written.append(f"{{match: {{impl: {entries[number]}, reason: at {number}}}")
        sweep = f"{SWEEP.format('1k')}gate: {{<<: {{Accept: [{', '.join(written)}]}}}}"
        repo.write({"asv.conf.json": CONFIG, "configs/main.yaml": ""})
        (repo.path / "configs/main.yaml").write_text(sweep, "utf-16" if number % 2 else "utf-8")
        at = replace(read_commit(repo.path, repo.commit(str(number))), date=commit(number).date)
        record(repo.path / "out", at, outcome(seconds, impl="mine"))
    assert regressions(repo.path / "out") == [3, 6]
    (machine,) = load_history(repo.path / "out").machines
    changes = analyse(machine).changes
    assert [change.accepted for change in changes] == reasons
    details = {text for finding in find_findings(machine, changes) for text in finding.details}
    assert {f"accepted: {reason}" for reason in reasons if reason} <= details


@pytest.mark.parametrize(("package", "blamed"), [("mypkg", []), ("attnkernels", [2])])
def test_a_kernel_that_came_with_attnbench_is_a_peer(repo, package, blamed):
    files = {"configs/main.yaml": SWEEP.format("1k"), f"src/{package}/__init__.py": ""}
    repo.write({"asv.conf.json": CONFIG, **files})
    for number, seconds in enumerate([1e-3, 1e-3, 2e-3]):
        record(repo.path / "out", number, outcome(seconds, impl="naive"))
    assert regressions(repo.path / "out") == blamed
    assert load_history(repo.path / "out").baselines == {"main": "naive"}


@pytest.mark.parametrize("where", ["in the repository", "in a fresh clone", "with no git"])
def test_commits_that_a_force_push_dropped_are_set_aside(repo, tmp_path, where):
    for number, name in enumerate(["a", "b", "dropped", "dropped too", "c", "d"]):
        if name == "c":
            repo.git("reset", "-q", "--hard", "HEAD~2")
        at = replace(read_commit(repo.path, repo.commit(name)), date=commit(number).date)
        record(tmp_path / "out", at, outcome(5e-4 if "dropped" in name else 1e-3))
    repo.git("clone", "-q", "--no-local", ".", tmp_path / "clone")
    home = {"in the repository": repo.path, "in a fresh clone": tmp_path / "clone"}
    results = shutil.copytree(tmp_path / "out", home.get(where, tmp_path) / "results")
    (machine,) = load_history(results).machines
    assert [each.commit.subject for each in machine.commits if each.on_branch] == list("abcd")
    assert regressions(results) == []


@pytest.mark.parametrize("ahead", ["another branch", "dropped", "upstream"])
@pytest.mark.parametrize(("times", "blamed"), [([1, 1, 2], []), ([1, 2, 1], [1])])
def test_a_commit_ahead_of_head_counts_only_on_its_upstream(repo, ahead, times, blamed):
    for number, milliseconds in enumerate(times):
        at = replace(read_commit(repo.path, repo.commit(f"c{number}")), date=commit(number).date)
        record(repo.path / ".git" / "out", at, outcome(milliseconds / 1000))
    if ahead != "dropped":
        repo.git("branch", "later")
    repo.git("reset", "-q", "--hard", "HEAD~1")
    if ahead == "upstream":
        repo.git("branch", "--set-upstream-to", "later")
        blamed = [2] * (times[2] > 1)
    assert regressions(shutil.move(repo.path / ".git" / "out", repo.path / "out")) == blamed


def test_results_that_are_newer_than_the_checkout_stay_in_the_series(repo):
    first = read_commit(repo.path, repo.commit("a"))
    record(repo.path / "out", first, outcome(1e-3))
    record(repo.path / "out", replace(commit(1), parents=(first.hash,)), outcome(2e-3))
    assert regressions(repo.path / "out") == [1]
