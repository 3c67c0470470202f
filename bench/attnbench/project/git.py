"""Reading a git repository. Nothing here touches its work tree, index or branches."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Commit:
    hash: str
    subject: str
    parents: tuple[str, ...]
    date: int  # the committer's, in Unix time


def git(
    repo: Path, *arguments: str, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> str:
    return _run(repo, arguments, env, stdin).decode(errors="replace").rstrip("\n")


def git_list(repo: Path, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
    """What a command prints under `-z`. File names come through in any encoding."""
    return [os.fsdecode(item) for item in _run(repo, arguments, env, b"").split(b"\0") if item]


def read_file_at(path: Path, commit: str) -> bytes:
    return _run(path.parent, ("show", "--end-of-options", f"{commit}:./{path.name}"), None, b"")


def as_list(names: Iterable[str]) -> bytes:
    """The input of a command that takes `-z --stdin`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _run(
    repo: Path, arguments: tuple[str, ...], env: Mapping[str, str] | None, stdin: bytes
) -> bytes:
    try:
        done = subprocess.run(
            ["git", "-C", str(repo), *arguments],
            input=stdin,
            capture_output=True,
            # Without this, even `git status` rewrites the index.
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
        )
    except FileNotFoundError:
        raise UsageError("git is not installed, or not on PATH") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"status {done.returncode}"
        raise UsageError(f"git {arguments[0]} failed in {repo}: {said}")
    return done.stdout


def top_of(repo: Path) -> Path:
    return Path(git(repo, "rev-parse", "--show-toplevel")).resolve()


def is_shallow(repo: Path) -> bool:
    return git(repo, "rev-parse", "--is-shallow-repository") == "true"


def read_commit(repo: Path, ref: str) -> Commit:
    git(repo, "rev-parse", "--git-dir")
    try:
        found = git(repo, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except UsageError:
        raise UsageError(f"{ref!r} names no commit in {repo}") from None
    fields = git(repo, "show", "--no-patch", "--no-show-signature", "--format=%P%n%ct%n%s.", found)
    parents, date, subject = fields.split("\n", 2)
    return Commit(hash=found, subject=subject[:-1], parents=tuple(parents.split()), date=int(date))
