"""asv where the network is gone, the disk is full or read-only, and names are odd."""

import os
import shutil

import pytest

from asv_plugin.projects import Project, kernel, sweep
from support import Repo

ODD_NAMES = ("_decode", "(new) prefill")
CPU = max(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surroundings")
    project, server = Project(folder / "repo"), Repo(folder / "server")
    server.commit("Start")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", server.path, "lib")
    shutil.rmtree(server.path)
    project.write(kernel(f"assert os.sched_getaffinity(0) == {{{CPU}}}") | sweep(*range(8, 16)))
    project.commit("Start", sweep(16, name=ODD_NAMES[0]) | sweep(16, name=ODD_NAMES[1]))
    project.asv("run", "--quick", "--cpu-affinity", CPU)
    return project


def with_little_room(project, *command):
    return project.run("bash", "-c", 'ulimit -f 1; "$@"', "-", *command)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ODD_NAMES)
def test_every_sweep_is_measured_offline_and_on_the_chosen_cpu(project, name):
    assert project.stored(sweep=name)[16].status == "ok"


@pytest.mark.parametrize("command", ["show HEAD", "compare HEAD HEAD"])
def test_reading_results_writes_nothing(project, command):
    shutil.rmtree(project.path / ".asv", ignore_errors=True)
    before = contents(project.path)
    done = with_little_room(project, project.python, "-m", "asv", *command.split())
    assert done.returncode == 0 and "N15" in done.stdout, done.stdout + done.stderr
    assert contents(project.path) == before


def test_records_that_asv_has_not_seen_are_read_where_nothing_can_be_written(project, tmp_path):
    reader = Project(tmp_path / "reader")
    reader.git("fetch", project.path, "main:measured")
    (records,) = project.results.glob("*/records")
    machine = reader.results / records.parent.name
    shutil.copytree(records, machine / "records")
    # Permissions mean nothing to root, so asv's writes are refused as they would be by them.
    refuse = (
        "import sys\n"
        "def hook(event, about):\n"
        "    if event == 'open' and about[2] & 3 and str(about[0]).count('reports/results'):\n"
        "        raise PermissionError(13, 'Permission denied')\n"
        "sys.addaudithook(hook)\n"
    )
    (tmp_path / "sitecustomize.py").write_text(refuse)
    assert "N15" in reader.asv("show", "measured", PYTHONPATH=str(tmp_path))
    assert [path.name for path in machine.iterdir()] == ["records"]


def test_a_rebuild_that_fails_keeps_the_last_dashboard(project):
    project.asv("publish")
    before = contents(project.path / "reports")
    for command in (["asv", "publish"], ["asv", "gh-pages", "--no-push"], ["attnbench", "report"]):
        done = with_little_room(project, project.python, "-m", *command)
        assert done.returncode and "too large" in done.stdout + done.stderr, command
        assert contents(project.path / "reports") == before


def test_a_helper_from_the_work_tree_is_refused_and_not_stored(tmp_path):
    project = Project(tmp_path / "repo")
    project.commit("Start", {"lib/helper.py": "", **kernel("import helper"), **sweep(16)})
    refusal = project.asv("run", "--quick", status=1, PYTHONPATH=str(project.path / "lib"))
    assert 'add "lib" to "sources"' in refusal and not project.stored()
