"""What each release accepted and stored. The samples are its own output: never edit them."""

import json
import re
import shutil
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
import torch

import attnbench
from attnbench.history.load import load_history
from attnbench.tune.table import read_table, write_table
from attnkernels import tuned
from attnkernels.hardware import Hardware
from attnkernels.problem import describe
from support import Repo

RELEASES = [Path(__file__).with_name(name) for name in ("41e700f", "6a99311")]
FIRST = RELEASES[0]
MACHINE = "vm-NVIDIA-H100-80GB-HBM3"
MEASURED = ("seconds", "samples", "host_seconds", "speedup", "share", "per_second")
MEASURED += ("peak_bytes", "prepare_bytes")
OF_RANDOM_INPUTS = ("error.max", "error.rms", "error.naive_rms")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def samples(request):
    return request.param


def read(path):
    return json.loads(path.read_text())


def released_flags():
    flags = defaultdict(set)
    for samples in RELEASES:
        for command, *own in map(str.split, (samples / "flags.txt").read_text().splitlines()):
            flags[command].update(own)
    return flags


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_within(old, new, where="", ignored=()):
    """Keys may have been added. Of the `ignored` ones, only the type must be the same."""
    if where.endswith(ignored):
        assert type(new) is type(old), where
    elif isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key], f"{where}.{key}", ignored)
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_within(*pair, f"{where}[{index}]", ignored)
    else:
        assert new == (pytest.approx(old, nan_ok=True) if isinstance(old, float) else old), where


@pytest.fixture
def project(samples, tmp_path):
    shutil.copytree(samples / "project", tmp_path / "project")
    repo = Repo(tmp_path / "project")
    repo.commit("Add kernels")
    return repo


only_the_first = pytest.mark.parametrize("samples", [FIRST], ids=[FIRST.name])


def test_its_sweeps_give_the_same_ids_in_the_same_order(repo, samples):
    folders = samples / "configs", samples / "configs" / "extra"
    cases = printed(repo.run("attnbench", "plan", *folders, "--json"))["cases"]
    ids = [f"{case['sweep']}/{case['id']}" for case in cases]
    assert ids == (samples / "ids.txt").read_text().split()


@pytest.mark.parametrize("command", released_flags())
def test_its_flags_are_still_there(repo, command):
    offered = re.findall(r"--[a-z-]+", repo.run("attnbench", command, "--help").stdout)
    assert released_flags()[command] <= set(offered)


def test_a_users_project_runs_and_its_knobs_stay_knobs(project, samples):
    done = project.run("attnbench", "run", "--json")
    done.stdout = done.stdout.replace(f"{project.path}/", "")  # as in the sample
    old, new = read(samples / "run.json"), printed(done)
    assert old.pop("environment").keys() <= new["environment"].keys()
    assert_within(old, new, ignored=(*MEASURED, *OF_RANDOM_INPUTS, "backend", "per_second.fp32"))


@only_the_first
def test_asv_records_a_users_project(project, samples):
    done = project.run("asv", "run", "--quick")
    assert done.returncode == 0, done.stdout + done.stderr
    (machine,) = load_history(project.path / "reports" / "results").machines
    statuses = {track.benchmark.id: track.facts[-1].status for track in machine.tracks}
    assert statuses == {case["id"]: "ok" for case in read(samples / "run.json")["cases"]}


def test_its_saved_run_opens_whole_and_compares_with_itself(samples):
    run = attnbench.load(samples / "run.json")
    assert run.rows == read(samples / "run.json")["cases"]
    assert len(run.compare(run).rows) == len(run.rows)


def test_its_saved_gate_gives_the_same_verdict(repo, samples):
    replayed = repo.run("attnbench", "gate", "--replay", samples / "gate.json", "--json")
    assert_within(read(samples / "gate-verdict.json"), printed(replayed))


def test_every_record_opens_with_its_figures(samples):
    (file,) = (samples / "results" / MACHINE / "records").iterdir()
    lines = map(json.loads, file.read_text().splitlines())
    records = {(line["sweep"], line["id"]): line for line in lines if line["kind"] == "case"}
    history = load_history(samples / "results")
    (machine,) = history.machines
    assert (history.warnings, len(machine.tracks)) == ([], len(records))
    for track in machine.tracks:
        record, facts = records[track.benchmark[:2]], track.facts[0]
        assert track.benchmark.case.id == record["id"]
        assert (facts.status, facts.flops, facts.estimated_bytes, len(facts.kernels)) == (
            *(record[key] for key in ("status", "flops", "bytes")),
            len(record.get("kernels", ())),
        )
        if record.get("timer") in ("cupti", "wall"):
            assert track.numbers[0, 0] == pytest.approx(record["seconds"], rel=2e-4)
            assert track.column("memory")[0] == record["peak_bytes"]
            assert track.column("host")[0] == record["host_seconds"]


@only_the_first
def test_asv_derives_the_same_results_from_its_records(project, samples):
    old, new = samples / "results", project.path / "reports" / "results"
    shutil.copytree(old / MACHINE / "records", new / MACHINE / "records")
    assert project.run("asv", "show").returncode == 0
    (name,) = (path.name for path in (old / MACHINE).glob("41e700f8-*.json"))
    for file in ("benchmarks.json", f"{MACHINE}/machine.json", f"{MACHINE}/{name}"):
        assert_within(*(json.loads((root / file).read_text()) for root in (old, new)))


def test_its_tuned_table_survives_a_rewrite_and_steers_the_kernel(tmp_path, monkeypatch):
    old = read(FIRST / "tuned-table.json")
    write_table(tmp_path / "table.json", read_table(FIRST / "tuned-table.json", ""))
    assert_within(old, json.loads((tmp_path / "table.json").read_text()))
    monkeypatch.setattr(tuned, "TABLES", tmp_path)
    for entry in old["entries"]:
        shape = 1, 1, entry["seq_len"], entry["head_dim"]
        q = torch.empty(shape, dtype=torch.bfloat16, device="meta")
        problem = describe(q, q, q, causal=entry["causal"], scale=None, window=None)
        knobs = tuned.tuned_knobs("hopper", problem, Hardware(old["device"], (9, 0), 132, 2**17))
        assert {name: size for name, size in knobs._asdict().items() if size} == entry["knobs"]
