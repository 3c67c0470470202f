"""Stock asv commands on one history, from a dirty work tree that is installed as editable."""

import json
import math
import re
import socket
import subprocess
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest

from asv_plugin.projects import OFFLINE, Project, case, kernel, make_venv, sweep
from attnbench.measure.environment import machine_name, probe_environment
from support import ROOT, program_environment, read_results

PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "mypkg"
version = "1"
"""
SLOW = 0.05
BALLAST = 4_000_000


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    project = Project(folder / "repo")
    project.git("remote", "add", "origin", "https://me:secret@example.invalid/team/kernels.git")
    start = project.commit("Start", {"pyproject.toml": PYPROJECT, **sweep(16, 32)})
    absent = project.commit("Have no kernel yet")
    fast = project.commit("Add the kernel", kernel())
    slow = project.commit(
        "Slow it down", kernel(f"time.sleep({SLOW})", f"ballast = torch.ones({BALLAST // 4})")
    )
    project.python = make_venv(folder / "venv")
    editable = ["--editable", ROOT, "--editable", project.path]
    installed = project.run(project.python, "-m", "pip", "install", *editable, env=OFFLINE)
    assert installed.returncode == 0, installed.stderr
    project.write(kernel("raise RuntimeError('from the work tree')"))
    before = project.git("status", "--porcelain")
    home = folder / "home"
    home.mkdir()
    printed = project.asv(
        "run", "-j", "2", f"{start}..{slow}", HOME=str(home), PYTHONPROFILEIMPORTTIME="1"
    )
    return SimpleNamespace(**locals())


def test_each_commit_is_measured_and_not_the_work_tree(history):
    project = history.project
    installed = project.run(project.python, "-I", "-c", "import mypkg; print(mypkg.__file__)")
    assert installed.stdout.startswith(str(project.path))

    fast, slow = project.stored(history.fast)[16], project.stored(history.slow)[16]
    assert (fast.status, slow.status) == ("ok", "ok")
    assert fast.peak_bytes < BALLAST <= slow.peak_bytes
    assert min(slow.samples) >= SLOW


def test_a_kernel_that_a_commit_lacks_is_a_skip(history):
    absent = history.project.stored(history.absent)[16]
    assert absent.status == "skipped"
    assert absent.reason in history.printed
    assert math.isnan(history.project.asv_values(history.absent)[case(16)])


def test_uncommitted_edits_are_named_once_and_left_alone(history):
    assert history.printed.count("Uncommitted edits are left out: src/mypkg/attention.py.") == 1
    after = history.project.git("status", "--porcelain").splitlines()
    assert [line for line in after if "__pycache__" not in line] == history.before.splitlines()


def test_asv_asks_nothing_and_never_imports_torch(history):
    assert not (history.home / ".asv-machine.json").exists()
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", history.printed, re.MULTILINE))
    assert "attnbench.measure.supervisor" in imported
    assert not imported & {"torch", "triton"}


def test_records_say_what_was_measured_and_where(history):
    stored = next(s for s in read_results(history.project.results) if s.commit.hash == history.slow)
    (run,) = stored.runs
    assert (run.commit.subject, run.commit.parents) == ("Slow it down", (history.fast,))
    assert run.commit_url == "https://example.invalid/team/kernels/commit/"
    assert run.ceilings["cpu"].bytes_per_second > 0
    assert run.environment == probe_environment()
    assert stored.machine == machine_name(run.environment)


def test_asv_holds_the_same_measurement_in_seconds_and_bytes(history):
    project, measurement = history.project, history.project.stored()[32]
    assert project.asv_values()[case(32)] == pytest.approx(measurement.seconds)
    memory = project.asv_values(benchmark="attention.track_peak_memory")
    assert memory[case(32)] == measurement.peak_bytes
    listed = json.loads((project.results / "benchmarks.json").read_text())
    del listed["version"]
    assert {benchmark["unit"] for benchmark in listed.values()} == {"seconds", "bytes"}


def test_compare_takes_a_doubled_rate_for_an_improvement(history):
    table = history.project.asv("compare", history.slow, history.fast)
    assert re.findall(r"^\| (.) .*attention\.track_", table, re.MULTILINE) == ["-"] * 4


def test_publish_and_preview_open_the_dashboard_with_asv_one_link_away(history):
    project = history.project
    site = project.path / "reports" / "html"
    assert str(site / "index.html") in project.asv("publish")
    assert any(r"\"asv/index.html\"" in path.read_text() for path in site.glob("*/data/*.js"))
    index = json.loads((site / "asv" / "index.json").read_text())
    assert set(index["revision_to_hash"].values()) == {history.absent, history.fast, history.slow}

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [project.python, "-m", "asv", "preview", "--port", str(port)]
    options = {"cwd": project.path, "env": program_environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as server:
        try:
            assert "Serving at" in server.stdout.readline()
            fetch = build_opener(ProxyHandler({})).open
            assert b'content="attnbench"' in fetch(f"http://127.0.0.1:{port}/").read()
            assert b"airspeed velocity" in fetch(f"http://127.0.0.1:{port}/asv/").read()
        finally:
            server.kill()


def test_gh_pages_holds_the_dashboard(history):
    project = history.project
    who = {
        f"GIT_{role}_{key}": "a" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")
    }
    project.asv("gh-pages", "--no-push", **who)
    assert 'content="attnbench"' in project.git("show", "gh-pages:index.html")
    assert "airspeed velocity" in project.git("show", "gh-pages:asv/index.html")


def test_profile_points_to_exec(history):
    assert "`attnbench exec CASE`" in history.project.asv("profile", ".*time.*N16.*", status=1)


def test_continuous_fails_on_the_selected_slowdown_alone(history):
    printed = history.project.asv("continuous", history.fast, history.slow, "-b", "N16", status=1)
    assert set(re.findall(r"^\| (.) .*\('(.*)'\)", printed, re.MULTILINE)) == {("+", case(16))}


def test_find_names_the_commit(history):
    project = history.project
    project.git("commit", "--allow-empty", "--only", "-m", "Change nothing")
    found = project.asv("find", f"{history.absent}..HEAD", "track_time.*N16", "--skip-save")
    assert f"Greatest regression found: {history.slow[:8]}" in found
    assert not project.stored("HEAD")
    project.git("reset", "--soft", history.slow)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --profile", "attnbench exec"),
        ("run --append-samples", "not pooled"),
        ("continuous HEAD -a repeat=3", "--attribute repeat"),
        ("run -E virtualenv", "cannot be measured in virtualenv"),
        ("rm -y benchmark=*time", "only with their whole commit"),
        ("machine --machine mine", "asv run --machine"),
        ("publish -o src/mypkg", "would go with it"),
    ],
)
def test_what_cannot_apply_is_refused_in_one_line(history, command, message):
    (line,) = history.project.asv(*command.split(), status=1).splitlines()
    assert message in line


def test_a_range_narrows_the_dashboard_too(history):
    site = history.folder / "narrow"
    history.project.asv("publish", f"{history.slow}^!", "-o", site)
    summary = (site / "attnbench-assets/data/summary.js").read_text()
    assert history.slow in summary and history.fast not in summary


def test_a_case_that_turns_into_a_skip_is_a_loss(history):
    project = history.project
    printed = project.asv("continuous", history.fast, history.absent, "-b", "N16", status=1)
    assert f"{case(16)} no longer runs" in printed and f"{case(32)} no longer" not in printed
    assert project.asv("compare", history.fast, history.absent).count("no longer runs") == 2


def test_the_work_tree_is_never_stored_under_a_commit(history):
    project = history.project
    before = project.stored(history.fast)
    refusal = project.asv(
        "run", "--python=same", "--set-commit-hash", history.fast, "-b", "N16", status=1
    )
    assert "under another's hash" in refusal
    assert project.stored(history.fast) == before


def test_a_package_outside_the_sources_is_refused(history):
    project = history.project
    config = json.loads((project.path / "asv.conf.json").read_text())
    project.write({"other.json": json.dumps(config | {"attnbench": {"sources": ["lib"]}})})
    refusal = project.asv("run", "--config", "other.json", status=1)
    project.write({"other.json": None})
    assert 'add "src" to "sources"' in refusal
