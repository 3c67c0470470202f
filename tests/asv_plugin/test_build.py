"""`build_command`: the compiled example at each commit, and the ways that a build goes wrong."""

import shutil
import sys
from dataclasses import replace

import pytest

from asv_plugin.projects import Project, kernel, sweep
from attnbench.core.errors import UsageError
from attnbench.project.build_command import BuildFailed, run_build
from attnbench.project.config import read_project
from attnbench.project.outside import can_trace
from support import ROOT, read_results

EXAMPLE = ROOT / "examples" / "compiled"
SOURCE = "kernels/cattention/attention.c"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_compiled_example_is_built_at_each_commit(tmp_path):
    project = Project(tmp_path / "repo")
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    source = (EXAMPLE / SOURCE).read_text()
    right = project.commit("Add the kernel", {"configs/attention.yaml": None})
    unmasked = project.commit("Drop the mask", {SOURCE: source.replace("causal ?", "false ?")})
    broken = project.commit("Break the build", {SOURCE: "#error not today\n"})

    printed = project.asv("run", "ALL", "-b", "'c/", status=2)

    found = {
        stored.commit.hash: list(stored.results.values())
        for stored in read_results(project.results)
    }
    assert {commit: [one.status for one in cases] for commit, cases in found.items()} == {
        right: ["ok", "ok"],
        unmasked: ["ok", "wrong"],
        broken: ["error", "error"],
    }
    assert "not today" in found[broken][0].reason and "not today" in printed
    assert not list((project.path / "kernels").rglob("*.so"))


def test_each_commit_is_built_by_its_own_command_and_only_once(tmp_path):
    project, log = Project(tmp_path / "repo"), tmp_path / "log"
    project.write(kernel("from .size import SIZE; ballast = torch.ones(SIZE)") | sweep(16))
    commits = {}
    for size in (10**6, 1):
        command = f"sh -c 'echo SIZE = {size} | tee -a {log} > src/mypkg/size.py'"
        project.configure(build_command=[command])
        commits[size] = project.commit(f"Build with {size}")
    project.commit("Say so", {"README.md": "It is smaller now."})
    project.configure(build_command=["false"])

    assert 'its own "build_command"' in project.asv("run", "ALL", "--quick")

    peaks = {size: project.stored(commit)[16].peak_bytes for size, commit in commits.items()}
    assert peaks[1] < 4 * 10**6 <= peaks[10**6]
    assert len(log.read_text().splitlines()) == (2 if can_trace() else 3)


def build(folder, command, **keys):
    config = {"build_command": command, **keys}
    run_build(replace(read_project(ROOT / "asv.conf.json"), asv_config=config), folder, "abc")


def test_commands_are_read_as_asv_reads_them(tmp_path):
    (tmp_path / "a b").mkdir()
    report = (
        "import os, sys; print(sys.prefix, os.environ['X'], sys.argv[1], file=open('out', 'w'))"
    )
    commands = [
        "return-code=any false",
        f'in-dir="a b" X={{commit}} python -c "{report}" {{build_dir}}',
    ]
    build(tmp_path, commands)
    assert (tmp_path / "a b" / "out").read_text() == f"{sys.prefix} abc {tmp_path}\n"


@pytest.mark.parametrize(
    ("command", "error", "message"),
    [
        ("no-such-compiler", BuildFailed, "could not start.*no-such-compiler"),
        ("sh -c 'sleep 60 & wait'", BuildFailed, "ran for more than 0.5 s"),
        ("pip install {wheel_file}", UsageError, "{wheel_file} not available"),
        ("cc 'unclosed", UsageError, "No closing quotation"),
        ("X=1", UsageError, "names no program"),
        ([["cc"]], UsageError, "must be a list of commands"),
    ],
)
def test_a_build_that_cannot_run_says_why(tmp_path, command, error, message):
    with pytest.raises(error, match=message):
        build(tmp_path, command, install_timeout=0.5)
