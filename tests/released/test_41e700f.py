"""What release 41e700f accepted and stored. The samples are its own output: never edit them."""

import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch

from attnbench.history.load import load_history
from attnbench.tune.table import read_table, write_table
from attnkernels import tuned
from attnkernels.hardware import Hardware
from attnkernels.problem import describe
from support import Repo

SAMPLES = Path(__file__).with_name("41e700f")
MACHINE = "vm-NVIDIA-H100-80GB-HBM3"
MEASURED = ("seconds", "samples", "host_seconds", "peak_bytes", "speedup", "share", "per_second")


def sample(name):
    return json.loads((SAMPLES / name).read_text())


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
def project(tmp_path):
    shutil.copytree(SAMPLES / "project", tmp_path / "project")
    repo = Repo(tmp_path / "project")
    repo.commit("Add kernels")
    return repo


def test_its_sweeps_give_the_same_ids_in_the_same_order(repo):
    folders = SAMPLES / "configs", SAMPLES / "configs" / "extra"
    cases = printed(repo.run("attnbench", "plan", *folders, "--json"))["cases"]
    ids = [f"{case['sweep']}/{case['id']}" for case in cases]
    assert ids == (SAMPLES / "ids.txt").read_text().split()


@pytest.mark.parametrize("line", (SAMPLES / "flags.txt").read_text().splitlines())
def test_its_flags_are_still_there(repo, line):
    command, *flags = line.split()
    offered = re.findall(r"--[a-z-]+", repo.run("attnbench", command, "--help").stdout)
    assert set(flags) <= set(offered)


@pytest.mark.parametrize(
    "name",
    [
        "attnbench.sweep.case:Case",
        "attnbench.suite:benchmarks",
        "attnbench.asv_plugin:setup",
        "attnbench.pytest_plugin:pytest_addoption",
        "attnbench.cli:main",
    ],
)
def test_its_names_can_be_imported(name):
    module, attribute = name.split(":")
    assert callable(getattr(import_module(module), attribute))


def test_a_users_project_runs_and_its_knobs_stay_knobs(project):
    old, new = sample("run.json"), printed(project.run("attnbench", "run", "--json"))
    assert old.pop("environment").keys() <= new["environment"].keys()
    assert_within(old, new, ignored=(*MEASURED, "backend", "per_second.fp32"))


def test_asv_records_a_users_project(project):
    done = project.run("asv", "run", "--quick")
    assert done.returncode == 0, done.stdout + done.stderr
    (machine,) = load_history(project.path / "reports" / "results").machines
    statuses = {track.benchmark.id: track.facts[-1].status for track in machine.tracks}
    assert statuses == {case["id"]: "ok" for case in sample("run.json")["cases"]}


def test_its_saved_gate_gives_the_same_verdict(repo):
    replayed = repo.run("attnbench", "gate", "--replay", SAMPLES / "gate.json", "--json")
    assert_within(sample("gate-verdict.json"), printed(replayed))


def test_every_record_opens_with_its_figures():
    (file,) = (SAMPLES / "results" / MACHINE / "records").iterdir()
    lines = map(json.loads, file.read_text().splitlines())
    records = {(line["sweep"], line["id"]): line for line in lines if line["kind"] == "case"}
    history = load_history(SAMPLES / "results")
    (machine,) = history.machines
    assert (history.warnings, len(machine.tracks)) == ([], len(records))
    for track in machine.tracks:
        record, facts = records[track.benchmark[:2]], track.facts[0]
        assert track.benchmark.case.id == record["id"]
        assert (facts.status, facts.flops, facts.bytes, len(facts.kernels)) == (
            *(record[key] for key in ("status", "flops", "bytes")),
            len(record.get("kernels", ())),
        )
        if record.get("timer") in ("cupti", "wall"):
            assert track.numbers[0, 0] == pytest.approx(record["seconds"], rel=2e-4)
            assert track.column("memory")[0] == record["peak_bytes"]
            assert track.column("host")[0] == record["host_seconds"]


def test_asv_derives_the_same_results_from_its_records(project):
    old, new = SAMPLES / "results", project.path / "reports" / "results"
    shutil.copytree(old / MACHINE / "records", new / MACHINE / "records")
    assert project.run("asv", "show").returncode == 0
    (name,) = (path.name for path in (old / MACHINE).glob("41e700f8-*.json"))
    for file in ("benchmarks.json", f"{MACHINE}/machine.json", f"{MACHINE}/{name}"):
        assert_within(*(json.loads((root / file).read_text()) for root in (old, new)))


def test_its_tuned_table_survives_a_rewrite_and_steers_the_kernel(tmp_path, monkeypatch):
    old = sample("tuned-table.json")
    write_table(tmp_path / "table.json", read_table(SAMPLES / "tuned-table.json", ""))
    assert_within(old, json.loads((tmp_path / "table.json").read_text()))
    monkeypatch.setattr(tuned, "TABLES", tmp_path)
    for entry in old["entries"]:
        shape = 1, 1, entry["seq_len"], entry["head_dim"]
        q = torch.empty(shape, dtype=torch.bfloat16, device="meta")
        problem = describe(q, q, q, causal=entry["causal"], scale=None, window=None)
        knobs = tuned.tuned_knobs("hopper", problem, Hardware(old["device"], (9, 0), 132, 2**17))
        assert {name: size for name, size in knobs._asdict().items() if size} == entry["knobs"]
