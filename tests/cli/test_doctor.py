import json
import sysconfig
from dataclasses import replace

import pytest

from attnbench.core.results import Conditions
from attnbench.doctor import findings
from attnbench.doctor.compiler import compiler_finding
from attnbench.doctor.counters import counters_finding
from attnbench.doctor.findings import Noise
from attnbench.doctor.repository import git_finding, sweeps_finding
from attnbench.measure.environment import probe_environment


def examine(project, **env):
    done = project.run("attnbench", "doctor", "--json", env=env)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["fit"] else 3)
    return report, {check["name"]: check for check in report["checks"]}


def test_a_machine_with_no_gpu_is_fit_for_cpu_sweeps(project):
    report, checks = examine(project, CUDA_VISIBLE_DEVICES="")
    assert report["fit"]
    assert checks["gpu"]["level"] == "warn"
    assert report["environment"]["torch"] in checks["versions"]["detail"]
    assert "portable path, in Triton's interpreter" in checks["kernel"]["detail"]
    assert checks["sweeps"]["detail"] == "valid: card, mixed"
    assert checks["compiler"]["level"] == "ok"
    assert len(report["noise"]) == 2
    for noise in report["noise"]:
        low, middle, high = sorted(noise["seconds"])
        assert noise["spread"] == (high - low) / middle > 0
        assert f"{noise['spread']:.2%}" in checks["noise floor"]["detail"]


@pytest.mark.gpu
def test_a_gpu_is_examined(project):
    report, checks = examine(project)
    assert report["environment"]["gpu"] in checks["gpu"]["detail"]
    assert checks["kernel"]["level"] == "ok"
    assert {"timer", "processes", "clocks", "counters", "noise floor"} <= checks.keys()


def test_a_busy_or_throttled_card_fails():
    def levels(**conditions):
        return [found.level for found in findings.card_findings(Conditions(**conditions))]

    assert levels(sm_mhz=1980, max_sm_mhz=1980) == ["ok", "ok"]
    assert levels(other_processes=1) == ["fail", "ok"]
    assert levels(throttled=("thermal",)) == ["ok", "fail"]
    assert levels(throttled=("power cap",), sm_mhz=1710, max_sm_mhz=1980) == ["ok", "warn"]
    assert levels(throttled=("power cap",), sm_mhz=900, max_sm_mhz=1980) == ["ok", "fail"]
    assert levels(unknown=("processes", "throttling")) == ["warn", "warn"]


@pytest.mark.parametrize(
    ("script", "detail"),
    [(None, "no C compiler"), ("echo 'ld: not found' >&2; exit 1", "fails: ld: not found")],
)
def test_a_gpu_machine_without_a_working_c_compiler_is_unfit(tmp_path, monkeypatch, script, detail):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if script:
        (tmp_path / "clang").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "clang").chmod(0o755)
    assert [compiler_finding(has_gpu=has).level for has in (True, False)] == ["fail", "warn"]
    assert detail in compiler_finding(has_gpu=True).detail


def test_missing_python_headers_and_a_wrong_cc_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    assert "lacks Python.h" in compiler_finding(has_gpu=True).detail
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert "absent does not run" in compiler_finding(has_gpu=True).detail


def test_what_costs_precision_warns():
    noises = [Noise(id="a", seconds=(1.0, 1.001, 1.0)), Noise(id="b", seconds=(1.0, 1.03, 1.0))]
    assert [findings.noise_finding(noises, limit).level for limit in (0.02, 0.1)] == ["warn", "ok"]
    assert [findings.timer_finding(timer).level for timer in ("events", "cupti")] == ["warn", "ok"]
    cpu_torch = replace(probe_environment(), gpu=None)
    assert "built without CUDA" in findings.gpu_finding(cpu_torch, "A Card").detail


def ncu_table(dram, value):
    metrics = (f"{dram}_read.sum", f"{dram}_write.sum", "lts__t_bytes.sum")
    rows = (f'"0","7","{metric}","byte","{value}"' for metric in metrics)
    return "\n".join(['"ID","Stream","Metric Name","Metric Unit","Metric Value"', *rows])


@pytest.mark.parametrize(
    ("output", "level", "detail"),
    [
        (ncu_table("dram__bytes", "2,048"), "ok", "readable"),
        (ncu_table("dram__bytes_op", "2,048"), "ok", "readable"),
        (ncu_table("dram__bytes", "n/a"), "warn", "as 'n/a'"),
        (ncu_table("other__bytes", "2,048"), "warn", "lacks 'dram__bytes_read.sum'"),
        ("==WARNING== No kernels were profiled.", "warn", "counted no kernel"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission", "warn", "RestrictProfilingToAdminUsers=0"),
        ("==ERROR== Failed to find metric dram__bytes_read.sum", "warn", "Failed to find"),
        (None, "warn", "install Nsight Compute"),
    ],
)
def test_counter_access_with_a_stand_in_for_ncu(tmp_path, monkeypatch, output, level, detail):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if output:
        (tmp_path / "ncu").write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / "ncu").chmod(0o755)
    found = counters_finding("GPU-0")
    assert found.level == level
    assert detail in found.detail


def test_a_shallow_clone_and_a_broken_sweep_are_named(project, tmp_path, monkeypatch):
    project.commit("Break a sweep", {"configs/card.yaml": "matrix: ["})
    project.git("clone", "-q", "--depth=1", project.path.as_uri(), tmp_path / "shallow")
    assert git_finding(project.path).detail.endswith("depth 2")
    assert "git fetch --unshallow" in git_finding(tmp_path / "shallow").detail
    monkeypatch.chdir(project.path)
    assert sweeps_finding().detail.startswith("configs/card.yaml:")
