import shutil

import pytest
import yaml

from attnbench.project.workflows import workflow_files
from support import ROOT, Repo


def jobs_of(name):
    return yaml.safe_load(workflow_files()[f".github/workflows/attnbench-{name}.yml"])["jobs"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_workflows_are_clean_under_actionlint(repo):
    repo.write(workflow_files())
    done = repo.run("actionlint")
    assert done.returncode == 0, done.stdout + done.stderr


def test_our_own_workflows_are_the_templates():
    for name, text in workflow_files(harness=".", tests="make test").items():
        assert (ROOT / name).read_text() == text, f"{name} has drifted from its template"


@pytest.mark.parametrize("name", ["gate", "history"])
def test_a_gpu_runner_holds_no_credentials_and_no_script_takes_expressions(name):
    jobs = jobs_of(name)
    assert [key for key, job in jobs.items() if "self-hosted" in job["runs-on"]] == ["measure"]
    assert jobs["measure"]["permissions"] == {"contents": "read"}
    for step in jobs["measure"]["steps"]:
        if step.get("uses", "").startswith("actions/checkout"):
            assert step["with"]["persist-credentials"] is False
    assert not any("${{" in step.get("run", "") for job in jobs.values() for step in job["steps"])


@pytest.mark.parametrize(("axis", "passes"), [("seq_len", True), ("seq_lne", False)])
def test_the_cpu_job_checks_sweeps_that_it_cannot_run(repo, axis, passes):
    _, script = jobs_of("tests")["test"]["steps"][-1]["run"].split(" && ", 1)
    sweep = f"matrix: {{impl: sdpa, {axis}: 64, head_dim: 64}}"
    repo.write({"asv.conf.json": "{}", "configs/card.yaml": sweep})
    done = repo.run("bash", "-ec", script, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode == 0) == passes, done.stderr


def test_the_results_branch_is_created_and_then_appended_to(repo, tmp_path):
    script = jobs_of("history")["store"]["steps"][-1]["run"]
    repo.commit("code", {"code.py": ""})
    records = "ci/records/commit.jsonl"
    for run in ("first", "second"):
        runner = Repo(tmp_path / run)
        runner.git("remote", "add", "origin", repo.path)
        runner.git("pull", "origin", "main")
        runner.git("fetch", "origin")
        new = tmp_path / "new" / records
        new.parent.mkdir(parents=True, exist_ok=True)
        new.write_text(f"{run}\n")
        done = runner.run("bash", "-ec", script, env={"RUNNER_TEMP": str(tmp_path)})
        assert done.returncode == 0, done.stderr
    assert repo.git("ls-tree", "-r", "--name-only", "attnbench-results") == records
    assert repo.git("show", f"attnbench-results:{records}") == "first\nsecond"
