import math
from dataclasses import replace

import pytest

from attnbench.history.direction import better_direction
from attnbench.history.load import load_history
from attnbench.project.git import read_commit
from history.made_up import commit, hash_of, outcome, record, write_asv, write_units


def values(machine, track=0):
    return [round(value, 6) for value in machine.tracks[track].column("value").tolist()]


def subjects(machine):
    return [revision.commit.subject for revision in machine.commits]


def test_parents_order_commits_whatever_their_dates(tmp_path):
    for number in range(4):
        record(tmp_path, replace(commit(number), date=100 - number), outcome(1 + number))
    (machine,) = load_history(tmp_path).machines
    assert values(machine) == [1, 2, 3, 4]


def test_git_orders_and_counts_across_gaps_and_sets_branches_aside(repo):
    made = {name: repo.commit(name) for name in "abcd"}
    repo.git("switch", "-qc", "side", made["b"])
    made["side"] = repo.commit("side")
    repo.git("switch", "-q", "main")
    for started, name in enumerate(["d", "side", "a"], 1):
        at = replace(read_commit(repo.path, made[name]), date=100 - started)
        record(repo.path / "results", at, outcome(1), started=started)
    (machine,) = load_history(repo.path / "results").machines
    assert subjects(machine) == ["a", "d", "side"]
    assert [revision.on_branch for revision in machine.commits] == [True, True, False]
    assert machine.commits[1].unmeasured_before == 2


def test_git_gives_plain_asv_results_their_subjects_and_order(repo):
    for value, hash_ in enumerate([repo.commit(name) for name in "abc"]):
        write_asv(repo.path / "results", hash_, {"time_x": value}, started=9 - value)
    (machine,) = load_history(repo.path / "results").machines
    assert (subjects(machine), values(machine)) == (["a", "b", "c"], [0, 1, 2])


def test_machines_never_mix(tmp_path):
    for number in range(4):
        record(tmp_path, number, outcome(1 + number % 2), machine=f"box{number % 2}")
    found = [(machine.name, values(machine)) for machine in load_history(tmp_path).machines]
    assert found == [("box1", [2, 2]), ("box0", [1, 1])]


def test_environments_that_run_side_by_side_are_separate_series(tmp_path):
    for number in range(3):
        write_asv(tmp_path, number, {"time_x": 1}, env="old")
        write_asv(tmp_path, number, {"time_x": 2}, env="new")
    found = {machine.name: values(machine) for machine in load_history(tmp_path).machines}
    assert found == {"box (old)": [1, 1, 1], "box (new)": [2, 2, 2]}


def test_a_long_history_is_read_in_parallel_to_the_same_end(tmp_path):
    for number in range(140):
        record(tmp_path, number, outcome(1 + number))
    assert values(load_history(tmp_path).machines[0]) == list(range(1, 141))


@pytest.mark.parametrize("version", [1, 2])
def test_asv_formats(tmp_path, version):
    grid = ([["1", "2"], ["'a'", "'b'"]], [1, None, math.nan, 4])
    write_asv(tmp_path, 0, {"m.time_x": 0.5, "m.peakmem_grid": grid}, version=version)
    (machine,) = load_history(tmp_path).machines
    found = {t.benchmark.id: (t.facts[0].status, t.benchmark.unit) for t in machine.tracks}
    assert found == {
        "m.peakmem_grid(1, 'a')": ("ok", "bytes"),
        "m.peakmem_grid(1, 'b')": ("error", "bytes"),
        "m.peakmem_grid(2, 'a')": ("skipped", "bytes"),
        "m.peakmem_grid(2, 'b')": ("ok", "bytes"),
        "m.time_x": ("ok", "seconds"),
    }
    assert (values(machine, 3), values(machine, 4)) == ([4], [0.5])


def test_renamed_repeated_and_broken_asv_files(tmp_path, capsys):
    write_asv(tmp_path, 0, {"time_x": 1}, name="z.json", version=1)
    write_asv(tmp_path, 1, {"time_x": 3}, name="a.json", started=2)
    write_asv(tmp_path, 1, {"time_x": 2}, name="b.json", started=1)
    write_units(tmp_path, {"time_x": "seconds"})
    for name, text in {"cut": "{", "list": "[]", "future": '{"version": 3}'}.items():
        (tmp_path / "box" / f"{name}.json").write_text(text)
    history = load_history(tmp_path)
    (machine,) = history.machines
    assert [revision.commit.hash for revision in machine.commits] == [hash_of(0), hash_of(1)]
    assert values(machine) == [1, 3]
    assert len(history.warnings) == 3
    assert "cut.json" in capsys.readouterr().err


def test_asv_files_beside_records_are_not_read_twice(tmp_path):
    record(tmp_path, 0, outcome(1))
    write_asv(tmp_path, 0, {"main.time": 1})
    assert len(load_history(tmp_path).machines[0].tracks) == 1


def test_only_a_web_address_becomes_a_link(tmp_path):
    record(tmp_path, 0, outcome(1), url="javascript:void//")
    assert load_history(tmp_path).machines[0].commits[0].url is None


@pytest.mark.parametrize(
    ("better", "units"),
    [
        ("higher", ["GB/s", "TFLOP/s", "TFLOPS", "tokens per second", "ops/sec", "it/ms", "Hz"]),
        ("lower", ["seconds", "ms", "µs", "bytes", "MiB", "ns/op", "bytes/token", "s per step"]),
        (None, ["unit", "percent", "objects", "", "items/batch"]),
    ],
)
def test_the_unit_tells_the_direction(better, units):
    assert {unit: better_direction(unit) for unit in units} == dict.fromkeys(units, better)


@pytest.mark.parametrize(
    ("measured", "series"),
    [
        (["start", "trunk", "topic", "merge"], ["start", "trunk", "merge"]),
        (["start", "topic", "merge"], ["start", "topic", "merge"]),
        (["trunk", "topic"], ["trunk"]),
    ],
)
def test_each_commit_of_a_series_descends_from_the_one_before(repo, measured, series):
    made = {name: repo.commit(name) for name in ("start", "trunk")}
    repo.git("switch", "-qc", "topic", made["start"])
    made["topic"] = repo.commit("topic")
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "--no-ff", "-m", "merge", "topic")
    for name in measured:
        record(repo.path / "results", read_commit(repo.path, made.get(name, "HEAD")), outcome(1))
    (machine,) = load_history(repo.path / "results").machines
    assert [each.commit.subject for each in machine.commits if each.on_branch] == series
    assert sorted(subjects(machine)) == sorted(measured)
