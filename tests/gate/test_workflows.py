import json
import shutil
import sys
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement

from attnbench.project.workflows import workflow_files
from attnbench.store.saved_gates import Recording, dump_recording
from gate_support import make_case
from support import ROOT, Repo, program_environment


def jobs_of(name):
    return yaml.safe_load(workflow_files()[f".github/workflows/attnbench-{name}.yml"])["jobs"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_workflows_are_clean_under_actionlint(repo):
    ours = {f".github/workflows/{path.name}": path.read_text() for path in ROOT.glob(".github/*/*")}
    repo.write(ours | workflow_files(runner="h100"))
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


def step_of(workflow, job, name):
    return next(step for step in jobs_of(workflow)[job]["steps"] if step.get("name") == name)


def with_program(folder, name, script):
    """A PATH on which `name` is this script."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{program_environment()['PATH']}"


def test_records_are_appended_even_if_another_run_pushes_first(repo, tmp_path):
    assert "concurrency" not in jobs_of("history")["store"]
    script = tmp_path / "store.sh"
    script.write_text(step_of("history", "store", "Append to the results branch")["run"])
    repo.commit("code", {"code.py": ""})
    records = "ci/records/commit.jsonl"
    runners = {}
    for run in ("first", "rival", "second"):
        runners[run] = Repo(tmp_path / run / "clone")
        runners[run].git("remote", "add", "origin", repo.path)
        runners[run].git("pull", "origin", "main")
        runners[run].write({tmp_path / run / "new" / records: f"{run}\n"})
    rival = f"cd {runners['rival'].path} && RUNNER_TEMP={tmp_path}/rival bash -e {script}"
    with_program(runners["second"].path / ".git/hooks", "pre-push", f'rm "$0"; {rival}')
    for run in ("first", "second"):
        done = runners[run].run("bash", "-e", script, env={"RUNNER_TEMP": str(tmp_path / run)})
        assert done.returncode == 0, done.stderr
    assert repo.git("ls-tree", "-r", "--name-only", "attnbench-results") == records
    assert repo.git("show", f"attnbench-results:{records}").split() == ["first", "rival", "second"]


def test_nothing_reaches_pages_unasked():
    jobs = jobs_of("history")
    conditions = [
        f"{job.get('if')} {step.get('if')}"
        for job in jobs.values()
        for step in job["steps"]
        if "pages" in step.get("uses", "")
    ]
    assert len(conditions) == 2
    assert all("vars.ATTNBENCH_PAGES == 'true'" in condition for condition in conditions)


def test_the_gate_serves_a_merge_queue_a_new_base_and_a_fork():
    text = workflow_files(runner="h100")[".github/workflows/attnbench-gate.yml"]
    events = yaml.safe_load(text)[True]  # YAML's reading of `on`
    assert "merge_group" in events and "edited" in events["pull_request"]["types"]
    assert "vars." not in text and "'h100'" in text  # a fork's pull request gets no variables


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(
    ("nothing_new", "attempt", "head", "run"),
    [("true", 1, "a", "2"), ("true", 1, "c", ""), ("false", 1, "a", ""), ("true", 2, "a", "")],
)
def test_a_label_repeats_the_last_measurement_of_that_commit(
    repo, tmp_path, nothing_new, attempt, head, run
):
    artifacts = [
        {"created_at": f"{id}", "expired": id == 4, "workflow_run": {"id": id, "head_sha": sha}}
        for id, sha in ((1, "a"), (2, "a"), (3, "b"), (4, "a"))
    ]
    answer = f"echo '{json.dumps({'artifacts': artifacts})}' | jq \"$4\""
    variables = {
        "PATH": with_program(tmp_path / "bin", "gh", answer),
        "NOTHING_NEW": nothing_new,
        "GITHUB_RUN_ATTEMPT": str(attempt),
        "HEAD": head,
        "GITHUB_OUTPUT": str(tmp_path / "out"),
    }
    script = step_of("gate", "plan", "Look for an earlier measurement")["run"]
    assert repo.run("bash", "-ec", script, env=variables).returncode == 0
    outputs = dict(line.split("=") for line in (tmp_path / "out").read_text().split())
    assert outputs.get("earlier-run", "") == run


@pytest.mark.parametrize(
    ("case", "passes"),
    [(make_case(1, 1, control=True), True), (make_case(0.9, 1.1), False)],
    ids=["controls", "in doubt"],
)
def test_a_shard_in_doubt_fails_its_job_so_that_a_rerun_measures(repo, tmp_path, case, passes):
    saved = tmp_path / "saved.json"
    saved.write_text(dump_recording(Recording(cases=[case])))
    replay = f'exec {sys.executable} -m attnbench gate --replay {saved} "${{@: -2}}"'
    path = with_program(tmp_path / "bin", "attnbench", replay)
    step = step_of("gate", "measure", "Measure")
    done = repo.run("bash", "-ec", step["run"], env={"PATH": path, "RUNNER_TEMP": str(tmp_path)})
    assert "inconclusive" in done.stdout and not step.get("continue-on-error")
    assert (done.returncode == 0) == passes


@pytest.mark.parametrize("is_first_week", [True, False])
def test_the_nightly_alarm_starts_at_a_commit_that_was_measured(repo, tmp_path, is_first_week):
    repo.write({"kernel.py": ""} if is_first_week else workflow_files())
    repo.git("add", "-A")
    repo.run("git", "commit", "-m", "Old", env={"GIT_COMMITTER_DATE": "2020-01-01T00:00:00"})
    old = repo.git("rev-parse", "HEAD")
    repo.commit("New", workflow_files())
    script = step_of("nightly", "changes", "Look for a change for the worse")["run"]
    path = with_program(tmp_path / "bin", "attnbench", 'echo "$@"')
    since = "" if is_first_week else f"--since {old} "
    done = repo.run("bash", "-ec", script, env={"PATH": path})
    assert done.stdout == f"history {since}--fail-on-regression\n"


def test_jobs_that_only_read_results_do_without_torch(repo, tmp_path):
    repo.write({".github/attnbench.txt": "# attnbench\nattnbench==1\nflash-attn\n"})
    path = with_program(tmp_path / "bin", "pip", 'cat "${@: -1}"')
    script = step_of("gate", "verdict", "Install attnbench without torch")["run"]
    done = repo.run("bash", "-ec", script, env={"PATH": path, "RUNNER_TEMP": str(tmp_path)})
    needs = [Requirement(line) for line in metadata.requires("attnbench")]
    expected = {"attnbench", *(one.name for one in needs if not one.marker)} - {"torch", "triton"}
    assert {Requirement(line).name for line in done.stdout.splitlines()} == expected

    repo.write({f"blocked/{name}.py": "raise SystemExit(99)" for name in ("torch", "triton")})
    samples = ROOT / "tests/released/41e700f"
    for arguments in (
        ("gate", "--replay", samples / "gate.json"),
        ("history", "--results", samples / "results"),
        ("report", "--results", samples / "results"),
    ):
        done = repo.run("attnbench", *arguments, env={"PYTHONPATH": str(repo.path / "blocked")})
        assert done.returncode == 0, done.stderr
