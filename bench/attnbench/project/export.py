"""Writes a tree's files into a folder. Those that the work tree has too can be linked instead."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from attnbench.project.git import as_list, git, git_list
from attnbench.project.tree import LINK, Part, Tree, in_store


def twins_in_work_tree(tree: Tree) -> dict[str, Path]:
    """The files that the work tree holds unchanged. A sparse checkout may have left some out."""
    twins: dict[str, Path] = {}
    for part in tree.parts:
        if part.work_dir:
            changed = set() if part.is_work_tree else _changed_since(part, part.work_dir)
            twins |= {
                part.prefix + name: part.work_dir / name
                for name, (mode, _) in part.files.items()
                if name not in changed and mode != LINK
            }
    return twins


def export(
    tree: Tree, destination: Path, *, written: Collection[str], linked: Mapping[str, Path]
) -> None:
    for part in tree.parts:
        folder = destination / part.prefix
        folder.mkdir(parents=True, exist_ok=True)
        names = [name for name in part.files if part.prefix + name in written]
        if part.is_work_tree and part.work_dir:
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(part.work_dir / name, folder / name, follow_symlinks=False)
        elif names:
            with TemporaryDirectory() as scratch:
                env = in_store(part, folder) | {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
                git(folder, "read-tree", part.commit, env=env)
                git(folder, "checkout-index", "-fz", "--stdin", env=env, stdin=as_list(names))
    for name, twin in linked.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).symlink_to(twin)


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
    head = _commit_edits(folder, part.commit, env) if part.is_work_tree else part.commit
    (own / "HEAD").write_text(f"{head}\n")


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
    with TemporaryDirectory() as scratch:
        index = Path(scratch, "index")  # a copy, since `git diff` may rewrite it
        with suppress(FileNotFoundError):
            shutil.copy2(part.git_dir / "index", index)
        env = in_store(part, work_dir) | {"GIT_INDEX_FILE": str(index)}
        options = "-z", "--name-only", "--no-renames", "--ignore-submodules"
        return set(git_list(work_dir, "diff", *options, part.commit, "--", env=env))
