"""Writes a tree's files into a folder. Nothing that is written there can reach the work tree."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from attnbench.core.scratch import Scratch
from attnbench.project.git import as_list, git, git_list
from attnbench.project.tree import LINK, Part, Tree, as_git_would_store, in_store


def left_out_of_work_tree(tree: Tree) -> set[str]:
    """The files that a sparse checkout does without. They may not even be in the clone."""
    return {
        part.prefix + name
        for part in tree.parts
        if part.work_dir and not part.is_work_tree
        for name in part.files.keys() - _changed_since(part, part.work_dir)
        if not os.path.lexists(part.work_dir / name)
    }


def export(tree: Tree, destination: Path, *, written: Collection[str], repo: Path) -> None:
    """`repo` is the top of the user's work tree."""
    for part in tree.parts:
        folder = destination / part.prefix
        folder.mkdir(parents=True, exist_ok=True)
        names = [name for name in part.files if part.prefix + name in written]
        if part.is_work_tree and part.work_dir:
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(part.work_dir / name, folder / name, follow_symlinks=False)
        elif names:
            with Scratch() as scratch:
                env = in_store(part, folder) | {"GIT_INDEX_FILE": str(scratch / "index")}
                git(folder, "read-tree", part.commit, env=env)
                git(folder, "checkout-index", "-fz", "--stdin", env=env, stdin=as_list(names))
    links = [name for name in written if tree.files[name][0] == LINK]
    _turn_links_away(
        [name for name in links if (destination / name).is_symlink()], destination, repo
    )


def _turn_links_away(names: list[str], top: Path, repo: Path) -> None:
    """A link into the work tree leads to the same place in the copy instead."""
    for name in names:
        link = top / name
        target = link.readlink()
        if not os.path.normpath(Path(name).parent / target).startswith(("/", "..")):
            continue
        meant = Path(os.path.normpath((repo / name).parent / target))
        if not meant.is_relative_to(repo):
            meant = Path(os.path.realpath(meant))
        if meant.is_relative_to(repo):
            meant = Path(os.path.relpath(top / meant.relative_to(repo), link.parent))
        link.unlink()
        link.symlink_to(meant)
    # Such as one to a folder above the work tree, which has no place in the copy.
    for name in names:
        end = Path(os.path.realpath(top / name))
        if not end.is_relative_to(top) and (end.is_relative_to(repo) or repo.is_relative_to(end)):
            (top / name).unlink()


def make_repositories(tree: Tree, destination: Path) -> None:
    """Builds ask git for a version, or for submodules. These borrow the clone's objects."""
    for part in tree.parts:
        if part.commit:
            _make_repository(part, destination / part.prefix)


def _make_repository(part: Part, folder: Path) -> None:
    def ask(*arguments: str) -> str:
        return git(part.git_dir, *arguments, env=in_store(part))

    own = folder / ".git"
    # Named outright, since a git hook's variables would aim these at the user's repository.
    env = {"GIT_DIR": str(own), "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(own / "index")}
    hashing = f"--object-format={ask('rev-parse', '--show-object-format')}"
    git(folder, "init", "--quiet", "--template=", hashing, env=env)
    common = part.git_dir / ask("rev-parse", "--git-common-dir")
    (own / "objects" / "info" / "alternates").write_text(f"{common / 'objects'}\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", own)
    tags = ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (own / "packed-refs").write_text(f"{tags}\n" if tags else "")
    git(folder, "read-tree", part.commit, env=env)
    is_edited = part.is_work_tree or any(
        _is_turned(folder / name, content)
        for name, (mode, content) in part.files.items()
        if mode == LINK
    )
    head = _commit_edits(folder, part.commit, env) if is_edited else part.commit
    (own / "HEAD").write_text(f"{head}\n")


def _is_turned(link: Path, content: str) -> bool:
    return not link.is_symlink() or as_git_would_store(link)[1] != content


def _commit_edits(folder: Path, parent: str, env: dict[str, str]) -> str:
    """Or a build that starts with `git clean` or `git reset` would undo them."""
    git(folder, "add", "--all", "--force", env=env)
    content = git(folder, "write-tree", env=env)
    if content == git(folder, "rev-parse", f"{parent}^{{tree}}", env=env):
        return parent
    who = {
        f"GIT_{role}_{key}": "attnbench"
        for role in ("AUTHOR", "COMMITTER")
        for key in ("NAME", "EMAIL")
    }
    command = "commit-tree", "--no-gpg-sign", "-p", parent, "-m", "Uncommitted edits", content
    return git(folder, *command, env=env | who)


def _changed_since(part: Part, work_dir: Path) -> set[str]:
    with Scratch() as scratch:
        index = scratch / "index"  # a copy, since `git diff` may rewrite it
        with suppress(FileNotFoundError):
            shutil.copy2(part.git_dir / "index", index)
        env = in_store(part, work_dir) | {"GIT_INDEX_FILE": str(index)}
        options = "-z", "--name-only", "--no-renames", "--ignore-submodules"
        return set(git_list(work_dir, "diff", *options, part.commit, "--", env=env))
