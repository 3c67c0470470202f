"""Commits as they are exported, and built."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from attnbench.core.errors import UsageError
from attnbench.measure.environment import probe_environment
from attnbench.project.build import built as built_on
from attnbench.project.build_command import BuildFailed
from attnbench.project.checkout import check_out, work_tree
from attnbench.project.config import find_project
from attnbench.project.git import read_commit
from attnbench.project.outside import can_trace
from gate_support import state_of
from support import Repo

caches = pytest.mark.skipif(not can_trace(), reason="builds are cached only with strace")


def built(checkout):
    return built_on(checkout, probe_environment())


def settings(ours=None, **keys):
    return {
        "asv.conf.json": json.dumps({"attnbench": {"sources": ["src"], **(ours or {})}, **keys})
    }


def made(checkout, name):
    build = built(checkout)  # which lasts while it is held
    return (build.top / name).read_text()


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
    assert made(at(), "src/made") == "v1\noldold"
    repo.write({"src/kernel.py": " kernel", "src/library/header.h": "edited"})
    before = state_of(repo)
    assert made(at(None), "src/made").endswith("\nedited kernel")
    assert state_of(repo) == before


@pytest.mark.parametrize("ref", ["HEAD", None])
def test_nothing_that_a_build_writes_reaches_the_work_tree(repo, library, at, monkeypatch, ref):
    links = {
        "absolute": repo.path / "small",
        "climbing": "../repo/small",
        "folder": repo.path / "src",
        "above": "..",
        "by_way_of_above": "above/repo/small",
    }
    for name, target in links.items():
        (repo.path / name).symlink_to(target)
    written = "big absolute climbing folder/library/header.h above/repo/small by_way_of_above"
    script = f"git reset -q --hard; for file in {written}; do echo built >> $file; done; true"
    odd = os.fsdecode(b"src/caf\xe9\n.py")
    files = {"big": "0" * 17_000_000, "small": "", odd: "", "build.sh": script}
    repo.commit("Add data", files | settings({"sources": ["."]}, build_command="sh build.sh"))
    repo.write({"src/kernel.py": "a day of work"})
    before = state_of(repo)
    if ref:  # as in a git hook
        monkeypatch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
    build = built(at(ref))
    top = build.top
    assert state_of(repo) == before
    assert (top / "small").read_text() == "built\nbuilt\n" and (top / odd).exists()
    assert (top / "src/library/header.h").read_text() == "oldbuilt\n"


def test_a_link_out_of_the_repository_keeps_its_meaning(repo, at, tmp_path):
    (tmp_path / "data").write_text("shared")
    (repo.path / "data").symlink_to("../data")
    repo.commit("Link", settings(build_command="cp data made"))
    assert made(at(), "made") == "shared"


@pytest.fixture
def builds(repo, tmp_path):
    """Sets a project up, and gives the count of its builds so far."""
    log = tmp_path / "log"
    log.touch()
    script = f'echo >> {log}; cat csrc/kernel.c > src/made; echo "$MY_OPTION" >> src/made'
    repo.write({"build.sh": script, "csrc/kernel.c": "1", "src/kernel.py": ""})
    repo.commit("Start", settings(build_command="sh build.sh"))
    return lambda: len(log.read_text())


@caches
def test_the_same_content_is_built_once(repo, at, builds, monkeypatch):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(built, [at(), at()])
    assert first.top == second.top and builds() == 1
    repo.commit("Words", {"README.md": "new", "configs/a.yaml": "new"})
    monkeypatch.setenv("SOME_JOB_ID", "7")
    assert built(at()).top == built(at(None)).top == first.top
    repo.write({"csrc/kernel.c": "2", "csrc/new.h": ""})
    assert made(at(None), "src/made") == "2\n"
    repo.commit("Edit")
    assert made(at(), "src/made") == "2\n" and builds() == 2


@pytest.mark.parametrize("variable", ["CFLAGS", "MY_OPTION", "NAMED_IN_NO_SCRIPT"])
def test_a_variable_that_the_build_may_read_makes_another(at, builds, monkeypatch, variable):
    built(at())
    monkeypatch.setenv(variable, "other")
    built(at())
    assert builds() == 2


@pytest.mark.parametrize("change", ["edited", "shadowed", "added", "relinked", "README.md"])
def test_a_build_is_redone_when_anything_that_it_read_has_changed(repo, at, tmp_path, change):
    outside = tmp_path / "outside"
    repo.write({outside / name: "old" for name in ("v1/lib.h", "plugins/a")})
    repo.write({outside / "v2/lib.h": "new"})
    (outside / "current").symlink_to("v1")
    script = f"cat README.md > made; (cd {outside}; cat first.h current/lib.h plugins/*) >> made; :"
    repo.commit("Start", {"b.sh": script, "README.md": "", **settings(build_command="sh b.sh")})
    first = built(at())
    assert (built(at()).top == first.top) == can_trace()
    if change == "relinked":
        (outside / "current").unlink()
        (outside / "current").symlink_to("v2")
    elif change == "README.md":
        repo.commit("Edit", {change: "new"})
    else:
        name = {"edited": "v1/lib.h", "shadowed": "first.h", "added": "plugins/b"}[change]
        (outside / name).write_text("new")
        os.utime(outside / name, (0, 0))  # as installers do
    assert "new" in made(at(), "made")
    assert (first.top / "made").read_text() == "oldold"


def test_a_build_that_cannot_be_watched_is_not_kept(at, builds, monkeypatch, capsys):
    monkeypatch.setattr("attnbench.project.build_cache.can_trace", lambda: False)
    built(at()), built(at())
    assert builds() == 2 and "needs strace" in capsys.readouterr().err


def test_a_variable_that_points_into_the_work_tree_follows_the_build(repo, at, monkeypatch):
    script = 'for flag in $CFLAGS; do cat "${flag#-I}/h"; done > made'
    repo.commit("Start", {"inc/h": "old ", "b.sh": script, **settings(build_command="sh b.sh")})
    for name, text in {"inc/h": "new ", "untracked/h": "vendored"}.items():
        (repo.path / name).parent.mkdir(exist_ok=True)
        (repo.path / name).write_text(text)
    monkeypatch.setenv("CFLAGS", f"-I{repo.path}/inc -I{repo.path}/untracked")
    assert made(at(), "made") == "old vendored"


@caches
def test_a_build_sees_and_depends_on_only_the_inputs_that_it_names(repo, at, builds):
    ours = {"build_inputs": ["csrc", "build.sh"]}
    repo.commit("Name them", {"app/main.py": "1", **settings(ours, build_command="sh build.sh")})
    assert not (built(at()).top / "app").exists() and built(at()).top.exists()
    repo.commit("Work elsewhere", {"app/main.py": "2"})
    built(at())
    assert builds() == 1


def test_a_failed_build_is_tried_again(repo, at, tmp_path):
    repo.commit("Start", settings(build_command=f"cp {tmp_path}/later made"))
    with pytest.raises(BuildFailed):
        built(at())
    (tmp_path / "later").touch()
    assert made(at(), "made") == ""


@caches
def test_old_builds_are_deleted_unless_in_use(repo, at, builds):
    repo.commit("Keep one", settings(build_command="sh build.sh", build_cache_size=1))
    in_use, tops = built(at()), []
    for text in "23":
        repo.commit("Edit", {"csrc/kernel.c": text})
        tops.append(built(at()).top)
    assert [top.exists() for top in (in_use.top, *tops)] == [True, False, True]


@caches
def test_a_cache_that_cannot_be_written_costs_only_time(repo, at, builds, monkeypatch, capsys):
    monkeypatch.setenv("ATTNBENCH_BUILD_CACHE", str(repo.path / "build.sh"))
    checkout = built(at())
    assert (checkout.top / "src/made").exists() and "not cached" in capsys.readouterr().err


def test_a_ref_that_looks_like_an_option_is_only_a_ref(repo):
    repo.commit("First")
    with pytest.raises(UsageError, match="'--all' names no commit"):
        read_commit(repo.path, "--all")
