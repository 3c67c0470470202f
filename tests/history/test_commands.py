import json
from subprocess import CompletedProcess

import pytest

from attnbench.cli import main
from attnbench.project.git import read_commit
from attnbench.store.files import append
from attnbench.store.records import EndRecord
from history.made_up import commit, hash_of, outcome, record, write_asv, write_units

ALARM = ("history", "--fail-on-regression")


@pytest.fixture
def attnbench(repo, monkeypatch, capsys):
    """Runs the command line in this process, as starting one takes longer than any test here."""
    monkeypatch.chdir(repo.path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["attnbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


def test_the_nightly_alarm(repo, attnbench):
    repo.write({"asv.conf.json": '{"results_dir": "out"}', ".gitignore": "out"})
    hashes = [repo.commit(f"change {number}") for number in range(9)]
    assert attnbench(*ALARM).returncode == 3
    for number in (0, 1, 2, 5, 6, 8):
        at = read_commit(repo.path, hashes[number])
        record(repo.path / "out", at, outcome(1e-3 if number < 4 else 1.5e-3))

    # HEAD~5 is unmeasured, and inside the range.
    done = repo.run("attnbench", *ALARM, "--json", "--since", "HEAD~5")
    assert done.returncode == 1, done.stderr
    (change,) = json.loads(done.stdout)["changes"]
    assert change["benchmark"] == "main"
    assert change["id"] == "flash/forward/bf16/B1-H8-N1024-d64"
    assert (change["commit"], change["ratio"], change["worse"]) == (hashes[5], 1.5, True)
    assert change["range"] == {"from": hashes[2], "to": hashes[5], "commits": 3}

    assert attnbench(*ALARM, "--since", hashes[5]).returncode == 0
    listed = attnbench("history")
    assert listed.returncode == 0
    assert f"change 5 (somewhere in 3 commits, {hashes[2][:8]}..{hashes[5][:8]})" in listed.stdout
    assert "1.50× slower" in listed.stdout

    unknown = attnbench(*ALARM, "--since", "nonsense")
    assert unknown.returncode == 2
    assert "'nonsense' names no commit" in unknown.stderr


def test_the_alarm_is_not_green_if_nothing_since_was_measured(repo, attnbench):
    repo.write({"asv.conf.json": '{"results_dir": "out"}', ".gitignore": "out"})
    record(repo.path / "out", read_commit(repo.path, repo.commit("measured")), outcome(1e-3))
    assert attnbench(*ALARM, "--since", "HEAD").returncode == 0
    repo.commit("not measured")
    done = attnbench(*ALARM, "--since", "HEAD~")
    assert done.returncode == 3
    assert "No commit after --since has results" in done.stdout


def test_a_break_is_named_until_since_passes_it(repo, attnbench):
    for number in range(3):
        crash = outcome(status="error", reason="crashed")
        record(repo.path / "out", number, crash if number else outcome(1))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 1
    assert f"failing since {hash_of(1)[:8]}" in done.stdout
    (failure,) = json.loads(attnbench(*ALARM, "--results", "out", "--json").stdout)["failures"]
    assert (failure["commit"], failure["reason"], failure["open"]) == (hash_of(1), "crashed", True)
    assert attnbench(*ALARM, "--results", "out", "--since", hash_of(1)).returncode == 0


def test_the_alarm_is_not_green_while_a_shard_is_missing(repo, attnbench):
    record(repo.path / "out", 0, outcome(1), shard=(1, 2))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 3
    assert "shard" in done.stderr
    record(repo.path / "out", 0, outcome(1, n=2048), shard=(2, 2))
    assert attnbench(*ALARM, "--results", "out").returncode == 0


def test_the_alarm_is_not_green_after_an_interrupted_run(repo, attnbench):
    record(repo.path / "out", 0, outcome(1), outcome(1, n=2048))
    interrupted = record(repo.path / "out", 1, outcome(1))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 3
    assert "did not finish" in done.stdout
    append(interrupted.path, EndRecord())  # so it was meant to leave the other case out
    assert attnbench(*ALARM, "--results", "out").returncode == 0


def test_doubled_throughput_is_an_improvement(attnbench, tmp_path):
    results = tmp_path / "plain"
    for number in range(8):
        figure = 100 if number < 4 else 200
        figures = {"track_rate": figure, "track_odd": figure}
        write_asv(results, number, figures, version=1 + number % 2)
    write_units(results, {"track_rate": "GB/s", "track_odd": "widgets"})

    done = attnbench(*ALARM, "--results", results, "--json", "--since", hash_of(3)[:7])
    assert done.returncode == 0, done.stderr
    changes = json.loads(done.stdout)["changes"]
    found = {each["id"]: (each["commit"], each["ratio"], each["worse"]) for each in changes}
    assert found == {"track_rate": (hash_of(4), 2, False), "track_odd": (hash_of(4), 2, None)}

    text = attnbench("history", "--results", results).stdout
    assert "2.00× better" in text
    assert "direction unknown for the unit 'widgets'" in text
    later = attnbench("history", "--results", results, "--since", hash_of(4))
    assert "Change points: 0." in later.stdout


@pytest.mark.parametrize("folder", ["results", "elsewhere"])
def test_a_project_may_be_named_for_its_results(repo, attnbench, folder):
    if folder != "results":
        repo.write({"theirs/asv.conf.json": json.dumps({"results_dir": folder})})
    for number in range(6):
        write_asv(repo.path / "theirs" / folder, number, {"time_x": 1 + number // 3})
    done = attnbench("history", "--results", "theirs", "--json")
    assert [change["commit"] for change in json.loads(done.stdout)["changes"]] == [hash_of(3)]


def test_a_subject_stays_text_in_the_terminal(repo, attnbench):
    for number in range(4):
        at = commit(number, "[red]x[/red] :smile: \x1b[2J")
        record(repo.path / "out", at, outcome(1 + number // 2))
    text = attnbench("history", "--results", "out").stdout
    assert "[red]x[/red] :smile:" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("command", ["history", "report"])
def test_a_mistyped_folder_is_an_error(attnbench, command):
    done = attnbench(command, "--results", "nowhere")
    assert (done.returncode, done.stderr) == (2, "attnbench: --results nowhere: no such folder\n")


def test_report_replaces_only_its_own_files(repo, attnbench):
    repo.write({"asv.conf.json": "{}", "html/notes.txt": "mine", "other/index.html": "mine"})
    for _ in range(2):
        done = attnbench("report")
        assert done.stdout.strip() == str(repo.path / "html" / "index.html"), done.stderr
    refused = attnbench("report", "--out", "other")
    assert refused.returncode == 2
    assert "--out" in refused.stderr
    for name in ("html/notes.txt", "other/index.html"):
        assert (repo.path / name).read_text() == "mine"
