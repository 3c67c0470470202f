"""The files of one version of a repository, with those of its submodules. Nothing is fetched."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.project.git import git, git_list

SUBMODULE, LINK, PROGRAM, FILE = "160000", "120000", "100755", "100644"


@dataclass(frozen=True, kw_only=True)
class Part:
    """The repository itself, or one submodule."""

    prefix: str  # "" or "third_party/cutlass/"
    git_dir: Path
    work_dir: Path | None  # where the user has it checked out, if anywhere
    commit: str
    is_work_tree: bool = False  # then `files` holds the edits on top of `commit`
    files: dict[str, tuple[str, str]] = field(default_factory=dict)  # each one's mode and hash


@dataclass(frozen=True)
class Tree:
    parts: list[Part] = field(default_factory=list)  # a submodule comes before its parent
    # Submodules whose commit the local clone lacks, by prefix, and what to do about it.
    lacking: dict[str, str] = field(default_factory=dict)

    @cached_property
    def files(self) -> dict[str, tuple[str, str]]:
        return {
            part.prefix + name: content
            for part in self.parts
            for name, content in part.files.items()
        }


def tree_of_commit(repo: Path, commit: str) -> Tree:
    """`repo` is the top of a work tree, or a bare repository."""
    tree, git_dir = Tree(), _git_dir(repo)
    work_dir = repo if (repo / ".git").exists() else None
    _add_commit(tree, Part(prefix="", git_dir=git_dir, work_dir=work_dir, commit=commit))
    return tree


def tree_at_hand(top: Path) -> Tree:
    """What committing everything would give, so without the files that git ignores."""
    return Tree(list(_parts_at_hand(top, "")))


def in_store(part: Part, work_dir: Path | None = None) -> dict[str, str]:
    """Variables that aim git at the part's objects, even if its own work tree is gone."""
    return {"GIT_DIR": str(part.git_dir), "GIT_WORK_TREE": str(work_dir or part.git_dir)}


def _add_commit(tree: Tree, part: Part) -> None:
    for line in git_list(part.git_dir, "ls-tree", "-rz", part.commit, env=in_store(part)):
        about, _, name = line.partition("\t")
        mode, _, content = about.split()
        if mode == SUBMODULE:
            _add_submodule(tree, part, name, content)
        else:
            part.files[name] = mode, content
    tree.parts.append(part)


def _add_submodule(tree: Tree, parent: Part, path: str, commit: str) -> None:
    prefix = f"{parent.prefix}{path}/"
    clones = list(_clones_of_submodule(parent, path))
    for git_dir, work_dir in clones:
        with suppress(UsageError):
            _add_commit(
                tree, Part(prefix=prefix, git_dir=git_dir, work_dir=work_dir, commit=commit)
            )
            return
    if clones:  # with none, the work tree does without it too
        tree.lacking[prefix] = (
            f"submodule {prefix[:-1]} lacks commit {commit[:8]}, which {parent.commit[:8]} needs: "
            "run `git submodule foreach --recursive git fetch`"
        )


def _clones_of_submodule(parent: Part, path: str) -> Iterator[tuple[Path, Path | None]]:
    if parent.work_dir and (parent.work_dir / path / ".git").exists():
        with suppress(UsageError):
            yield _git_dir(parent.work_dir / path), parent.work_dir / path
    # git keeps the clone of one that was moved or deleted since, under its name.
    query = "config", "-z", "--blob", f"{parent.commit}:.gitmodules", "--get-regexp", r"\.path$"
    with suppress(UsageError):
        for setting in git_list(parent.git_dir, *query, env=in_store(parent)):
            key, _, value = setting.partition("\n")
            kept = parent.git_dir / "modules" / key.removeprefix("submodule.").removesuffix(".path")
            if value == path and kept.is_dir():
                yield kept, None


def _parts_at_hand(top: Path, prefix: str) -> Iterator[Part]:
    files: dict[str, tuple[str, str]] = {}
    for line in git_list(top, "ls-files", "-z", "--stage"):
        about, _, name = line.partition("\t")
        mode, content, _ = about.split()
        files[name] = mode, content
    edited = set(git_list(top, "ls-files", "-z", "--modified", "--others", "--exclude-standard"))
    for name in sorted(files.keys() | edited):
        path, staged = top / name, files.pop(name, None)
        if path.is_symlink() or path.is_file():
            files[name] = staged if staged and name not in edited else as_git_would_store(path)
        elif (path / ".git").exists():
            yield from _parts_at_hand(path, f"{prefix}{name.rstrip('/')}/")
    yield Part(
        prefix=prefix,
        git_dir=_git_dir(top),
        work_dir=top,
        commit=git(top, "rev-parse", "--revs-only", "HEAD"),
        is_work_tree=True,
        files=files,
    )


def as_git_would_store(path: Path) -> tuple[str, str]:
    """So that a build of uncommitted edits still serves once they are committed."""
    header = b"blob %d\0" % path.lstat().st_size
    if path.is_symlink():
        return LINK, hashlib.sha1(header + os.fsencode(path.readlink())).hexdigest()
    with path.open("rb") as file:
        content = hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()
    return PROGRAM if path.stat().st_mode & 0o100 else FILE, content


def _git_dir(repo: Path) -> Path:
    return Path(git(repo, "rev-parse", "--absolute-git-dir"))
