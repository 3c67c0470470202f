"""Reading a git repository. Nothing here touches its work tree, index or branches."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Commit:
    hash: str
    subject: str
    parents: tuple[str, ...]
    date: int  # the committer's, in Unix time


def git(repo: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", str(repo), *arguments],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            # Without this, even `git status` rewrites the index.
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
        )
    except FileNotFoundError:
        raise UsageError("git is not installed, or not on PATH") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]} failed in {repo}: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")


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


def export_commit(repo: Path, commit: str, destination: Path) -> None:
    """Writes the commit's tree and submodules under `destination`, through an index of its own."""
    destination.mkdir(parents=True, exist_ok=True)
    top = top_of(repo)
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git(top, "read-tree", commit, env=index)
        git(
            top,
            "checkout-index",
            "--all",
            "--force",
            f"--prefix={destination.resolve()}/",
            env=index,
        )
    for path, pinned in _submodules(top, commit):
        if not (top / path / ".git").exists():
            continue  # the work tree does without it too
        try:
            export_commit(top / path, pinned, destination / path)
        except UsageError:
            raise UsageError(
                f"submodule {path} lacks commit {pinned[:8]}, which {commit[:8]} needs: "
                "run `git submodule foreach --recursive git fetch`"
            ) from None


def _submodules(top: Path, commit: str) -> list[tuple[str, str]]:
    entries = (entry.partition("\t") for entry in git(top, "ls-tree", "-rz", commit).split("\0"))
    return [(path, about.split()[2]) for about, _, path in entries if about.startswith("160000")]
