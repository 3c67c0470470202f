"""Commits as they are exported, and built."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from attnbench.errors import UsageError
from attnbench.measure.subject import FilesUsed
from attnbench.project.build import built
from attnbench.project.build_command import BuildFailed
from attnbench.project.checkout import BYTES_COPIED, check_out, work_tree
from attnbench.project.config import find_project
from attnbench.project.git import read_commit
from attnbench.project.leaks import leak_from_work_tree
from gate_support import state_of
from support import Repo


def settings(ours=None, **keys):
    return {
        "asv.conf.json": json.dumps({"attnbench": {"sources": ["src"], **(ours or {})}, **keys})
    }


@pytest.fixture
def at(repo, tmp_path, monkeypatch):
    """Checks a commit out, or with None gives the work tree."""
    monkeypatch.setenv("ATTNBENCH_BUILD_CACHE", str(tmp_path / "cache"))
    folders = (tmp_path / f"out{number}" for number in count())

    def at(ref="HEAD"):
        project = find_project(repo.path)
        if ref is None:
            return work_tree(project)
        return check_out(project, repo.git("rev-parse", ref), next(folders))

    return at


@pytest.fixture
def library(repo, tmp_path):
    """A submodule at src/library, whose server is gone."""
    server = Repo(tmp_path / "server")
    server.commit("Old", {"header.h": "old"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", server.path, "src/library")
    shutil.rmtree(server.path)
    repo.commit("Use the library", {"src/kernel.py": "old", **settings()})
    return Repo(repo.path / "src/library")


def test_an_export_has_each_submodule_as_that_commit_pinned_it(repo, library, at):
    library.commit("New", {"header.h": "new"})
    repo.commit("Upgrade it")
    repo.write({"src/kernel.py": "uncommitted"})
    before, old = state_of(repo), at("HEAD~").top
    assert (
        (old / "src/kernel.py").read_text() == (old / "src/library/header.h").read_text() == "old"
    )
    assert state_of(repo) == before


def test_a_submodule_that_was_deleted_since_comes_from_the_clone(repo, library, at):
    repo.git("rm", "src/library")
    repo.commit("Do without it")
    assert (at("HEAD~").top / "src/library/header.h").read_text() == "old"


def test_a_submodule_that_lacks_its_commit_fails_only_what_needs_it(repo, library, at):
    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},src/library")
    repo.git("commit", "-m", "Pin what was never fetched")
    with pytest.raises(BuildFailed, match="submodule src/library lacks commit 11111111"):
        built(at())
    repo.write(settings({"sources": ["lib"]}))
    repo.git("commit", "-m", "Need it no more", "asv.conf.json")
    assert built(at()).top.is_dir()


def test_a_build_can_ask_git_for_a_version_and_for_submodules(repo, library, at):
    commands = [
        "git clean -fdx",
        "git reset --hard",
        "git submodule update --init",
        "sh -c 'git describe --tags | cat - src/library/header.h src/kernel.py > src/made'",
    ]
    repo.commit("Build", settings(build_command=commands))
    repo.git("tag", "v1")
    assert (built(at()).top / "src/made").read_text() == "v1\noldold"
    repo.write({"src/kernel.py": " kernel", "src/library/header.h": "edited"})
    before = state_of(repo)
    assert (built(at(None)).top / "src/made").read_text().endswith("\nedited kernel")
    assert state_of(repo) == before


@pytest.mark.parametrize("keys", [{}, {"build_command": "true"}, {"attnbench": {"sources": "."}}])
def test_bulk_is_linked_only_while_the_work_tree_has_the_same(repo, at, keys):
    bulk = "0" * (BYTES_COPIED + 1)
    odd = os.fsdecode(b"src/caf\xe9\n.py")
    repo.commit("Add data", {"data/big": bulk, "data/small": "1", odd: "", **settings(**keys)})
    checkout = built(at())
    assert [path.name for path in checkout.top.rglob("*") if path.is_symlink()] == ["big"]
    assert (checkout.top / odd).exists()
    used = FilesUsed(data=frozenset({str((checkout.top / "data/big").resolve())}))
    assert leak_from_work_tree(checkout, used) is None
    repo.write({"data/big": "edited"})
    assert "data/big changed in the work tree" in leak_from_work_tree(checkout, used)
    assert (built(at()).top / "data/big").read_text() == bulk


@pytest.fixture
def builds(repo, tmp_path):
    """Sets a project up, and gives the count of its builds so far."""
    log = tmp_path / "log"
    log.touch()
    script = f'echo >> {log}; cat csrc/kernel.c > src/made; echo "$MY_OPTION" >> src/made'
    repo.write({"build.sh": script, "csrc/kernel.c": "1", "src/kernel.py": ""})
    repo.commit("Start", settings(build_command="sh build.sh"))
    return lambda: len(log.read_text())


def test_the_same_content_is_built_once(repo, at, builds, monkeypatch):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(built, [at(), at()])
    assert first.top == second.top and builds() == 1
    repo.commit("Words", {"README.md": "new", "configs/a.yaml": "new"})
    monkeypatch.setenv("SOME_JOB_ID", "7")
    assert built(at()).top == built(at(None)).top == first.top
    repo.write({"csrc/kernel.c": "2", "csrc/new.h": ""})
    assert (built(at(None)).top / "src/made").read_text() == "2\n"
    repo.commit("Edit")
    assert (built(at()).top / "src/made").read_text() == "2\n" and builds() == 2


@pytest.mark.parametrize("variable", ["CFLAGS", "TORCH_CUDA_ARCH_LIST", "MY_OPTION"])
def test_a_variable_that_the_build_may_read_makes_another(at, builds, monkeypatch, variable):
    built(at())
    monkeypatch.setenv(variable, "other")
    built(at())
    assert builds() == 2


def test_a_variable_that_points_into_the_work_tree_follows_the_build(repo, at, monkeypatch):
    script = 'for flag in $CFLAGS; do cat "${flag#-I}/h"; done > made'
    repo.commit("Start", {"inc/h": "old ", "b.sh": script, **settings(build_command="sh b.sh")})
    for name, text in {"inc/h": "new ", "untracked/h": "vendored"}.items():
        (repo.path / name).parent.mkdir(exist_ok=True)
        (repo.path / name).write_text(text)
    monkeypatch.setenv("CFLAGS", f"-I{repo.path}/inc -I{repo.path}/untracked")
    assert (built(at()).top / "made").read_text() == "old vendored"


def test_a_build_sees_and_depends_on_only_the_inputs_that_it_names(repo, at, builds):
    ours = {"build_inputs": ["csrc", "build.sh"]}
    repo.commit("Name them", {"app/main.py": "1", **settings(ours, build_command="sh build.sh")})
    assert not (built(at()).top / "app").exists()
    repo.commit("Work elsewhere", {"app/main.py": "2"})
    built(at())
    assert builds() == 1


def test_a_failed_build_is_tried_again(repo, at, tmp_path):
    repo.commit("Start", settings(build_command=f"cp {tmp_path}/later made"))
    with pytest.raises(BuildFailed):
        built(at())
    (tmp_path / "later").touch()
    assert (built(at()).top / "made").exists()


def test_old_builds_are_deleted_unless_in_use(repo, at, builds):
    repo.commit("Keep one", settings(build_command="sh build.sh", build_cache_size=1))
    in_use, tops = built(at()), []
    for text in "23":
        repo.commit("Edit", {"csrc/kernel.c": text})
        tops.append(built(at()).top)
    assert [top.exists() for top in (in_use.top, *tops)] == [True, False, True]


def test_a_cache_that_cannot_be_written_costs_only_time(repo, at, builds, monkeypatch, capsys):
    monkeypatch.setenv("ATTNBENCH_BUILD_CACHE", str(repo.path / "build.sh"))
    checkout = built(at())
    assert (checkout.top / "src/made").exists() and "not cached" in capsys.readouterr().err


def test_a_ref_that_looks_like_an_option_is_only_a_ref(repo):
    repo.commit("First")
    with pytest.raises(UsageError, match="'--all' names no commit"):
        read_commit(repo.path, "--all")
