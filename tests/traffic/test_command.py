"""`attnbench traffic`, with real workers under a stand-in for ncu, and on a GPU under ncu."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from attnbench.measure.ncu import find_ncu
from support import ROOT, Repo, read_results

KERNELS = """\
import os

from torch.nn.functional import scaled_dot_product_attention as sdpa

def good(q, k, v, causal):
    if calls := os.environ.get("PROFILED_CALLS"):
        with open(calls, "a") as log:
            print(q.shape[2], file=log)
    return sdpa(q, k, v)

def wrong(q, k, v, causal):
    return v

def hates_profilers(q, k, v, causal):
    if "PROFILED_CALLS" in os.environ:
        os.killpg(0, 9)  # the stand-in too, before it has reported
    return sdpa(q, k, v)
"""
SWEEP = """\
device: cpu
implementations: {good: mine:good, wrong: mine:wrong, fragile: mine:hates_profilers}
matrix: {impl: [%s], seq_len: [%s], head_dim: 16, heads: 2}
"""
# The command as it is, but for its refusal to count on a CPU.
ON_A_CPU = "from attnbench.cli import main, traffic; traffic._countable = list; main()"


def make_project(path):
    repo = Repo(path)
    stand_in = Path(__file__).with_name("stand_in_ncu.py").read_text()
    repo.write({"bin/ncu": f"#!{sys.executable}\n{stand_in}"})
    (repo.path / "bin/ncu").chmod(0o755)
    files = {
        "asv.conf.json": json.dumps({"attnbench": {"sources": ["src"]}}),
        "src/mine.py": KERNELS,
        "configs/fine.yaml": SWEEP % ("good", "32, 64"),
        "configs/mixed.yaml": SWEEP % ("good, fragile, wrong", "16"),
    }
    repo.commit("Add kernels", files)
    return repo


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


def traffic(project, *arguments, **variables):
    variables["PATH"] = f"{project.path / 'bin'}:/usr/bin:/bin"
    return project.run(sys.executable, "-c", ON_A_CPU, "traffic", *arguments, env=variables)


def test_counts_are_stored_with_the_commit_and_one_profiler_serves_the_sweep(project):
    done = traffic(project, "fine", "--json", "--machine", "pool")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [case["hbm_read_bytes"] for case in report["cases"]] == [64_000, 128_000]
    first = report["cases"][0]
    assert (first["bytes"], first["bytes_source"]) == (64_000 + 6_400 + 7, "counters")
    assert first["bytes_per_second"] == approx(first["bytes"] / first["seconds"])
    (stored,) = read_results(project.path / "results")
    assert stored.commit.hash == report["commit"] == project.git("rev-parse", "HEAD")
    assert stored.machine.startswith("pool-")
    assert stored.counters.keys() == stored.results.keys()
    assert stored.counters["fine", first["id"]].l2_bytes == 640_000
    log = project.path / "results" / stored.machine / "ncu.log"
    assert log.read_text().count("Connected to") == 1

    # A second run keeps the commit's times. Refused its counters, it loses nothing.
    done = traffic(project, "fine", "--machine", "pool", NCU_ERROR="ERR_NVGPUCTRPERM - No.")
    assert done.returncode == 3
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.stderr
    assert "~ " in done.stdout.splitlines()[1]
    (again,) = read_results(project.path / "results")
    assert (again.results, again.counters) == (stored.results, stored.counters)


def test_a_bad_case_costs_only_itself_and_edits_are_not_stored_under_a_commit(project):
    project.write({"src/mine.py": KERNELS + "# edited\n"})
    as_on_sm_120 = {"NCU_DRAM": "dram__bytes_op"}
    done = traffic(project, "mixed", "--json", TMPDIR=str(project.path), **as_on_sm_120)
    good, fragile, wrong = json.loads(done.stdout)["cases"]
    assert done.returncode == 1
    assert good["l2_bytes"] == 320_000
    assert fragile["reason"].startswith("under ncu: crashed")
    assert (wrong["status"], wrong["l2_bytes"], wrong["bytes_source"]) == ("wrong", None, "minimum")
    assert "not stored, as src/mine.py is not committed" in done.stderr
    assert not (project.path / "results").exists()


def test_without_a_working_ncu_it_says_what_to_do(project):
    ncu = project.path / "bin/ncu"
    ncu.write_text("#!/bin/sh\necho '==ERROR== unrecognised option'; exit 1\n")
    done = traffic(project, "fine")
    assert done.returncode == 3
    assert "unrecognised option" in done.stderr
    (stored,) = read_results(project.path / "results")
    assert not stored.counters
    assert {outcome.bytes_source for outcome in stored.results.values()} == {"minimum"}

    nowhere = {"PATH": str(project.path), "CUDA_HOME": str(project.path / "src")}
    done = project.run(sys.executable, "-m", "attnbench", "traffic", env=nowhere)
    assert done.returncode == 3
    assert "install Nsight Compute" in done.stderr
    assert "labelled as modelled" in done.stderr


@pytest.mark.gpu
@pytest.mark.skipif(not find_ncu(), reason="needs ncu")
def test_the_model_is_near_the_counters(repo):
    sweep = ROOT / "configs/extra/traffic.yaml"
    cases = [f"--case={impl}/forward/*-N1024-*" for impl in ("naive", "flash")]
    done = repo.run("attnbench", "traffic", sweep, *cases, "--json")
    if "refuses this user" in done.stderr:
        pytest.skip("needs permission for counters")
    naive, flash = json.loads(done.stdout)["cases"]
    for case in (naive, flash):
        assert case["model"]["hbm_bytes"] == approx(case["bytes"], rel=0.1)
        assert case["bytes_source"] == "counters"
