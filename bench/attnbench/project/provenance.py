"""What a work tree says of the commit that results are filed under."""

import re
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.project.config import Project
from attnbench.project.git import git

# A URL, or scp's host:path. Credentials and ports stay out of the groups.
_REMOTE = re.compile(
    r"(?P<scheme>\w+://)?([^/]*@)?(?P<host>[\w.-]+\.\w+)(?(scheme)(:\d+)?/|:)"
    r"(?P<path>[\w./~-]+?)(\.git)?/?"
)


def uncommitted_edits(project: Project) -> list[str]:
    """The files of `sources` that differ from HEAD's."""
    config = project.asv_config
    # These are read from the work tree, or written to it, so no edit to them is left out.
    theirs: list[str | Path] = [project.config_name, project.configs, project.results, project.html]
    theirs += [".asv", config.get("benchmark_dir", "benchmarks"), config.get("env_dir", "env")]
    pathspec = [f":(literal){source}" for source in project.sources]
    pathspec += [
        f":(exclude,literal){path}"
        for path in theirs
        if (project.root / path).resolve().is_relative_to(project.root)
        and not any(source.is_relative_to(path) for source in project.sources)
    ]
    try:
        status = git(project.root, "status", "--porcelain", "-uall", "--", *pathspec)
    except UsageError:
        return []  # the benchmarks lie outside any repository
    edited = [line[3:] for line in status.splitlines() if "__pycache__/" not in line]
    return edited if project.sources else []


def commit_url(project: Project) -> str | None:
    """asv's `show_commit_url`, or else a guess from the remote."""
    if (given := project.asv_config.get("show_commit_url", "#")) != "#":
        return str(given)
    try:
        remote = _REMOTE.fullmatch(git(project.root, "remote", "get-url", "origin"))
    except UsageError:
        return None
    return f"https://{remote['host']}/{remote['path']}/commit/" if remote else None
