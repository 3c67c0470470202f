import pytest

from attnbench.errors import UsageError
from attnbench.project.git import export_commit, read_commit
from support import Repo


def test_an_export_has_each_submodule_as_that_commit_pinned_it(repo, tmp_path):
    library = Repo(repo.path / "vendor" / "library")
    library.commit("Old", {"header.h": "old"})
    old = repo.commit("Use the library", {"kernel.py": "old"})
    library.commit("New", {"header.h": "new"})
    repo.commit("Upgrade it")
    repo.write({"kernel.py": "uncommitted"})
    export_commit(repo.path, old, tmp_path / "out")
    assert (tmp_path / "out/kernel.py").read_text() == "old"
    assert (tmp_path / "out/vendor/library/header.h").read_text() == "old"
    assert repo.git("status", "--short") == "M kernel.py"


def test_a_ref_that_looks_like_an_option_is_only_a_ref(repo):
    repo.commit("First")
    with pytest.raises(UsageError, match="'--all' names no commit"):
        read_commit(repo.path, "--all")
