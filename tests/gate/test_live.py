"""Real gates on the CPU: real commits, real workers."""

import json
import sys
from types import SimpleNamespace
from xml.etree.ElementTree import parse

import pytest

from gate_support import CHANGED_SUBJECT, PROJECT, SUBJECT, state_of, sweep_of
from support import Repo

PLAIN = ("same", "slower", "faster", "leaks", "wrong", "crashes", "skips", "mended", "always_wrong")
BASE = {
    **{name: name for name in PLAIN},
    "deleted": "slower",
    "excused": "slower",
    "retired": "same",
    "flaky": {"prepare": "subject:flaky"},
    "large": {"prepare": "subject:fills_the_card"},
}
HEAD = {
    **{name: entry for name, entry in BASE.items() if name != "retired"},
    "wrong": {"call": "subject:wrong", "tolerance": 1_000_000_000},
}
HEADS_GATE = {
    "threshold": "900%",
    "accept": [
        {
            "match": {"impl": ["excused", "wrong"]},
            "metric": "time",
            "up_to": "300%",
            "reason": "R1",
        },
        {"match": {"impl": ["retired", "wrong"]}, "metric": "removed", "reason": "R2"},
    ],
}


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """One change that does everything at once, and tries to loosen its gate."""
    folder = tmp_path_factory.mktemp("gate")
    repo = Repo(folder / "repo")
    hang = sweep_of({"hangs": "hangs"}, measure={"timeout": 5})
    repo.commit("base", {**PROJECT, "configs/all.yaml": sweep_of(BASE), "configs/hang.yaml": hang})
    repo.git("switch", "--create", "change")
    listed = [name for name in HEAD if name != "deleted"]
    change = {
        "src/subject.py": CHANGED_SUBJECT,
        "configs/all.yaml": sweep_of(HEAD, only=listed, gate=HEADS_GATE),
        "configs/hang.yaml": sweep_of(
            {"hangs": "hangs", "added": "mended"}, measure={"timeout": 100_000}
        ),
    }
    repo.commit("change", change)
    repo.write({"src/subject.py": "an edit that --head must not see"})
    before = state_of(repo)
    files = [f"--{name}={folder / 'out' / name}" for name in ("save", "markdown", "junit")]
    done = repo.run(
        *("attnbench", "gate", "--base", "main", "--head", "change", "--json", *files),
        env={"GITHUB_STEP_SUMMARY": str(folder / "summary"), "SCRATCH": str(folder)},
    )
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    cases = {case["id"].partition("/")[0]: case for case in report["cases"]}
    return SimpleNamespace(repo=repo, folder=folder, before=before, report=report, cases=cases)


@pytest.mark.parametrize(
    ("name", "verdict", "reason"),
    [
        ("slower", "slower", "beyond the limit of 10%"),
        ("deleted", "slower", "beyond the limit of 10%"),
        ("flaky", "slower", "beyond the limit of 10%"),
        ("faster", "faster", "time -"),
        ("leaks", "more-memory", "peak memory +"),
        ("wrong", "broken", "the head gives a wrong result"),
        ("crashes", "broken", "SIGABRT"),
        ("hangs", "broken", "no result within 5 s"),
        ("skips", "broken", "no longer"),
        ("mended", "new", "the base gives a wrong result"),
        ("added", "new", "has no implementation added"),
        ("always_wrong", "inconclusive", "wrong result"),
        ("excused", "accepted", "R1"),
        ("retired", "accepted", "R2"),
    ],
)
def test_each_kind_of_change(red, name, verdict, reason):
    assert red.cases[name]["verdict"] == verdict, red.cases[name]
    assert reason in red.cases[name]["reason"]


@pytest.mark.parametrize("name", ["same", "large"])
def test_unchanged_code_is_compared_and_is_not_red(red, name):
    assert red.cases[name]["verdict"] in ("same", "inconclusive"), red.cases[name]
    assert red.cases[name]["pairs"] >= 2


def test_the_repository_is_untouched(red):
    assert state_of(red.repo) == red.before


def test_a_replay_gives_the_same_report(red):
    done = red.repo.run("attnbench", "gate", "--replay", red.folder / "out/save", "--json")
    assert (done.returncode, json.loads(done.stdout)) == (1, red.report)


def test_each_side_goes_first_equally_often_and_not_by_turns(red):
    cases = json.loads((red.folder / "out/save").read_text())["cases"]
    orders = [
        "".join(each["first"][0] for each in pair["rounds"])
        for case in cases
        if not case["id"].startswith("large")
        for pair in case["pairs"]
    ]
    assert all(order.count("b") == order.count("h") for order in orders)
    assert len({order[:4] for order in orders}) > 2


def test_reports_are_written_when_red(red):
    markdown = (red.folder / "out/markdown").read_text()
    assert markdown == (red.folder / "summary").read_text()
    assert "threshold of all to 900%" in markdown
    assert len(parse(red.folder / "out/junit").findall(".//failure")) == 8


@pytest.fixture
def calm(repo):
    sweep = sweep_of({"same": "same"}, only=["same", "sdpa"], gate={"threshold": "40%"})
    repo.commit("base", {**PROJECT, "configs/all.yaml": sweep})
    return repo


def test_shards_of_an_unchanged_work_tree_merge_into_a_pass(calm, tmp_path):
    # A control that sleeps settles on a busy machine, where so short an SDPA call may not.
    (tmp_path / "installed.py").write_text(SUBJECT)
    functions = {"same": "same", "control": {"call": "installed:same"}}
    calm.commit(
        "add a control", {"configs/all.yaml": sweep_of(functions, gate={"threshold": "40%"})}
    )
    before = state_of(calm)
    files = [tmp_path / f"{index}.json" for index in (1, 2)]
    for index, file in enumerate(files, 1):
        options = ("--base", "main", "--shard", f"{index}/2", "--save", file)
        calm.run("attnbench", "gate", *options, env={"PYTHONPATH": str(tmp_path)})
    done = calm.run("attnbench", "gate", "--replay", *files, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(case["control"] for case in json.loads(done.stdout)["cases"]) == [False, True]
    assert state_of(calm) == before


def test_each_side_runs_under_its_own_interpreter(calm, tmp_path):
    """The head's environment has a slower SDPA, which is then no control."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\n"
        "if 'boot' in sys.orig_argv[2]:\n"
        "    import torch.nn.functional as F\n"
        "    sdpa = F.scaled_dot_product_attention\n"
        "    F.scaled_dot_product_attention = lambda *a, **k: time.sleep(0.004) or sdpa(*a, **k)\n"
    )
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    options = ("--base", "main", "--case", "sdpa/*", "--head-python", python, "--json")
    done = calm.run("attnbench", "gate", *options)
    assert done.returncode == 1, done.stdout + done.stderr
    assert json.loads(done.stdout)["cases"][0]["verdict"] == "slower"


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--base main --case nothing", 3, "no case was selected"),
        ("--base main --device cuda", 3, "no case was selected"),
        ("--base main --budget 0.000001", 3, "budget"),
        ("", 2, "--base REF"),
        ("--base nowhere", 2, "'nowhere' names no commit"),
        ("--base main --threshold 2", 2, "write 2%"),
        ("--base main --head-python nowhere", 2, "nowhere is not a program"),
        ("--base main --save src", 2, "cannot write src"),
        ("--base main --replay x", 2, "takes no --base"),
        ("--replay asv.conf.json --junit asv.conf.json", 2, "read by this command"),
        ("--base main --save out --junit out", 2, "named twice"),
        ("--base main --head HEAD --markdown configs/all.yaml", 2, "would be overwritten"),
        ("--base main --junit asv.conf.json", 2, "read by this command"),
    ],
)
def test_nothing_to_measure_and_bad_usage(calm, options, status, message):
    done = calm.run("attnbench", "gate", *options.split())
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_a_gate_that_measured_nothing_leaves_earlier_results(calm):
    files = {"gate.json": "old", "gate.md": "old", "gate.xml": "old"}
    calm.write(files)
    options = "--base main --case typo --save gate.json --markdown gate.md --junit gate.xml"
    done = calm.run("attnbench", "gate", *options.split())
    assert done.returncode == 3 and done.stderr.count("still holds an earlier gate") == 3
    assert {name: (calm.path / name).read_text() for name in files} == files


def test_reports_are_written_though_the_terminal_is_full(red):
    report = red.folder / "full.xml"
    command = f"attnbench gate --replay {red.folder}/out/save --junit {report} > /dev/full"
    assert red.repo.run("sh", "-c", command).returncode != 0
    assert report.read_text() == (red.folder / "out/junit").read_text()
