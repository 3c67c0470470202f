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
    assert "To act on\n  flash main is 50% slower (1 case)" in listed.stdout

    unknown = attnbench(*ALARM, "--since", "nonsense")
    assert unknown.returncode == 2
    assert "'nonsense' names no commit" in unknown.stderr


def test_the_alarm_is_not_green_if_nothing_since_was_measured(repo, attnbench):
    repo.write({"asv.conf.json": '{"results_dir": "out"}', ".gitignore": "out"})
    record(repo.path / "out", read_commit(repo.path, repo.commit("measured")), outcome(1e-3))
    assert attnbench(*ALARM, "--since", "HEAD").returncode == 0
    repo.commit("not measured", {"kernel.py": "slow"})
    done = attnbench(*ALARM, "--since", "HEAD~")
    assert done.returncode == 3
    assert "1 case with no result for the latest code" in done.stdout


def test_only_commits_that_change_the_sources_need_results(repo, attnbench):
    config = {"results_dir": "out", "attnbench": {"sources": ["src"]}}
    repo.write({"asv.conf.json": json.dumps(config), ".gitignore": "out"})
    for text in ("a", "b"):
        at = read_commit(repo.path, repo.commit(text, {"src/kernel.py": text}))
        record(repo.path / "out", at, outcome(1e-3))
    repo.commit("Edit the notes", {"NOTES": "words"})
    assert attnbench(*ALARM, "--since", "HEAD~2").returncode == 0
    repo.commit("Edit the kernel", {"src/kernel.py": "c"})
    assert attnbench(*ALARM, "--since", "HEAD~3").returncode == 3


def test_nor_do_prose_and_committed_results_where_all_is_source(repo, attnbench):
    config = {"results_dir": "out", "attnbench": {"sources": ["."]}}
    repo.write({"asv.conf.json": json.dumps(config)})
    for text in ("a", "b"):
        at = read_commit(repo.path, repo.commit(text, {"kernel.py": text}))
        record(repo.path / "out", at, outcome(1e-3))
    repo.commit("Keep the results", {"docs/notes.md": "words"})
    assert attnbench(*ALARM).returncode == 0
    repo.commit("Edit a table", {"table.txt": "c"})
    assert attnbench(*ALARM).returncode == 3


OURS, RENAMED, PEER = (outcome(1e-3, impl=name) for name in ("mine", "renamed", "sdpa"))
OTHER = outcome(1e-3, impl="mine", n=2048)


def replaying(digest, seconds=1e-3):
    return outcome(seconds, impl="mine", case={"inputs_digest": digest})


@pytest.mark.parametrize("since", [(), ("--since", hash_of(0))])
@pytest.mark.parametrize(
    ("runs", "status"),
    [
        pytest.param([(0, "a", OURS), (1, "b", OURS)], 3, id="a new host"),
        pytest.param(
            [(0, "a", OURS), (1, "a", OURS), (2, "b", OURS), (3, "b", OURS)], 3, id="a gap"
        ),
        pytest.param(
            [(0, "a", OURS), (1, "a", OURS), (1, "b", OURS), (2, "b", OURS)], 0, id="overlap"
        ),
        pytest.param([(0, "a", OURS, PEER), (1, "a", RENAMED, PEER)], 3, id="renamed"),
        pytest.param([(0, "a", OURS, OTHER), (1, "a", OURS)], 3, id="a partial run"),
        pytest.param([(0, "a", OURS), (1, "a", OURS, OTHER)], 0, id="a new case"),
        pytest.param([(0, "a", PEER), (1, "a", PEER)], 3, id="peers alone"),
        pytest.param([(1, "a", OURS), (0, "b", PEER)], 3, id="one result"),
        pytest.param(
            [(0, "a", replaying("x")), (1, "a", replaying("y", 1))], 3, id="recaptured, slower"
        ),
        pytest.param(
            [(0, "a", replaying("x", 1)), (1, "a", replaying("y"))], 3, id="recaptured, faster"
        ),
        pytest.param([(0, "a", replaying("x")), (1, "a", replaying("x", 1))], 1, id="one capture"),
        pytest.param([(0, "a", replaying("")), (1, "a", replaying("x"))], 0, id="an old record"),
    ],
)
def test_the_alarm_is_green_only_for_what_was_compared(repo, attnbench, runs, status, since):
    for number, machine, *outcomes in runs:
        append(record(repo.path / "out", number, *outcomes, machine=machine).path, EndRecord())
    done = attnbench(*ALARM, "--results", "out", *since)
    assert (done.returncode, "Not compared" in done.stdout) == (status, status == 3), done.stdout


def test_one_model_of_gpu_does_not_vouch_for_another(repo, attnbench):
    for number, name in ((0, "H100"), (0, "A100"), (1, "A100"), (2, "A100")):
        record(repo.path / "out", number, OURS, machine=name, gpu=name)
    done = attnbench(*ALARM, "--results", "out", "--since", hash_of(0), "--json")
    machines = [each["machine"] for each in json.loads(done.stdout)["uncompared"]]
    assert (done.returncode, machines) == (3, ["H100"])
    assert attnbench(*ALARM, "--results", "out", "--since", hash_of(1)).returncode == 0


def test_a_hand_written_benchmark_beside_the_sweeps_raises_the_alarm_too(repo, attnbench):
    for number in range(6):
        record(repo.path / "out", number, OURS)
        write_asv(repo.path / "out", number, {"time_x": 1 + number // 3}, env="torch2.11")
    write_units(repo.path / "out", {"time_x": "seconds"})
    done = attnbench(*ALARM, "--results", "out", "--json")
    changes = [(each["id"], each["subject"]) for each in json.loads(done.stdout)["changes"]]
    assert (done.returncode, changes) == (1, [("time_x", "commit 3")])


def test_a_break_is_named_until_since_passes_it_and_is_never_green(repo, attnbench):
    for number in range(3):
        crash = outcome(status="error", reason="crashed")
        record(repo.path / "out", number, crash if number else outcome(1))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 1
    assert f"failing since {hash_of(1)[:8]}" in done.stdout
    (failure,) = json.loads(attnbench(*ALARM, "--results", "out", "--json").stdout)["failures"]
    assert (failure["commit"], failure["reason"], failure["open"]) == (hash_of(1), "crashed", True)
    assert attnbench(*ALARM, "--results", "out", "--since", hash_of(1)).returncode == 3


def test_the_alarm_is_not_green_while_a_shard_is_missing(repo, attnbench):
    record(repo.path / "out", 0, outcome(1))
    record(repo.path / "out", 1, outcome(1), shard=(1, 2))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 3
    assert "shard" in done.stderr
    record(repo.path / "out", 1, outcome(1, n=2048), shard=(2, 2))
    assert attnbench(*ALARM, "--results", "out").returncode == 0


def test_the_alarm_is_not_green_after_an_interrupted_run(repo, attnbench):
    record(repo.path / "out", 0, outcome(1), outcome(1, n=2048))
    interrupted = record(repo.path / "out", 1, outcome(1))
    done = attnbench(*ALARM, "--results", "out")
    assert done.returncode == 3
    assert "did not finish" in done.stdout
    interrupted.add(outcome(1, n=2048))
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
