"""What each kind of failure does to a sweep, to what is stored, and to asv's exit status."""

import math

import pytest

from asv_plugin.projects import Project, case, kernel, sweep
from support import HAS_GPU, read_results

INTERPRETED = "device: cpu\nmatrix: {impl: flash, seq_len: 16, head_dim: 64, heads: 1}\n"
ORDINARY = "def track_answer():\n    import mypkg\n    return mypkg.ANSWER\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "repo")


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_continuous_does_not_pass_on_the_cpu_sweeps_alone(tmp_path):
    project = Project(tmp_path / "repo")
    project.commit("Start", {"configs/card.yaml": "matrix: {impl: sdpa, N: 64, d: 64}"})
    assert "no GPU here to compare card" in project.asv("continuous", "HEAD", "HEAD", status=1)


def test_skips_and_out_of_memory_leave_asv_green(project):
    files = kernel(
        "if n == 1: raise NotImplementedError('too short \\x1b[2J')",
        "if n == 2: torch.empty(2**60, dtype=torch.uint8)",
    )
    files["src/mypkg/__init__.py"] = "ANSWER = 42\n"
    files["configs/interpreted-flash v1.0.yaml"] = INTERPRETED
    files["bench/suites/ordinary.py"] = ORDINARY
    project.commit("Add kernels", {**files, **sweep(1, 2, 16)})

    printed = project.asv("run")

    stored = project.stored()
    assert {n: one.status for n, one in stored.items()} == {1: "skipped", 2: "oom", 16: "ok"}
    assert "skipped: too short" in printed and "oom: " in printed and "\x1b[2J" not in printed
    assert [math.isnan(value) for value in project.asv_values().values()] == [True, True, False]
    assert "Uncommitted" not in printed

    interpreted = project.stored(sweep="interpreted-flash v1.0")[16]
    assert (interpreted.status, interpreted.timer) == ("ok", "interpreter")
    assert "meaningless" in printed
    results = project.asv_rows()
    (name,) = (name for name in results if name.startswith("interp") and name.endswith("time"))
    assert name.count(".") == 1 and math.isnan(results[name][0][0])

    assert results["ordinary.track_answer"][0] == [42]
    project.asv("show", "HEAD")  # derives the file again
    assert project.asv_rows()["ordinary.track_answer"][0] == [42]


def test_faults_fail_the_run_and_cost_one_case_each(project, tmp_path):
    hangs = tmp_path / "hangs"
    files = kernel(
        "if n == 4: return torch.zeros_like(q)",
        "if n == 8: os.abort()",
        f"if n == 12: print('hung', file=open({str(hangs)!r}, 'a'), flush=True); time.sleep(99)",
    )
    hanging = sweep(12, name="hang", more="measure: {timeout: 2}")
    project.commit("Add kernels", {**files, **sweep(4, 8, 16), **hanging})

    printed = project.asv("run", status=2)

    stored = project.stored() | project.stored(sweep="hang")
    statuses = {n: one.status for n, one in stored.items()}
    assert statuses == {4: "wrong", 8: "error", 12: "timeout", 16: "ok"}
    assert all(stored[n].reason in printed and not stored[n].samples for n in (4, 8, 12))
    assert [project.asv_values()[case(n)] is None for n in (4, 8, 16)] == [True, True, False]
    assert hangs.read_text() == "hung\n"  # once, and not once for each metric

    assert "Measuring 0 of 0" in project.asv("run", "--skip-existing")


@pytest.mark.parametrize(
    ("keys", "variables", "message"),
    [
        ({}, {"ATTNBENCH_SHARD": "3/2"}, "ATTNBENCH_SHARD: '3/2' is no shard"),
        ({}, {"ATTNBENCH_SWEEPS": "atention"}, "attention"),
        ({}, {"ATTNBENCH_SWEEPS": "extra/bad"}, "bad.yaml:2"),
        ({"matrix": {"numpy": ["1.26"]}}, {}, '"matrix" do not apply'),
        ({"install_command": ["pip install ."]}, {}, "would change your own environment"),
    ],
)
def test_bad_settings_are_named_and_nothing_is_measured(project, keys, variables, message):
    project.configure(**keys)
    project.commit("Start", {"configs/extra/bad.yaml": "device: cpu\nmatrx: {}\n"})
    assert message in project.asv("run", status=1, **variables)
    assert not list(read_results(project.results))


def test_other_asv_commands_work_or_say_why_not(project):
    project.commit("Start", sweep(16))
    project.asv("setup")
    assert "No problems found" in project.asv("check")
    assert "nowhere" in project.asv("run", "nowhere", status=1)


def test_publish_needs_no_results_and_deletes_none(project):
    project.commit("Start")
    project.asv("publish")
    assert (project.path / "reports" / "html" / "index.html").is_file()
    assert "would go with it" in project.asv("publish", "--html-dir", "reports", status=1)
    assert project.results.is_dir()
