"""Whether the repository that we stand in can be gated and tracked."""

from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.doctor.findings import Finding
from attnbench.measure.work_tree import load_sweeps
from attnbench.project.checkout import DEEPEN
from attnbench.project.config import CONFIG_NAME, find_project
from attnbench.project.git import git, is_shallow


def git_finding(folder: Path) -> Finding:
    try:
        shallow = is_shallow(folder)
        depth = int(git(folder, "rev-list", "--count", "HEAD", "--"))
    except UsageError:
        return Finding("git", "warn", "no commits here, and the gate and `asv run` need some")
    if shallow:
        return Finding("git", "warn", f"depth {depth:,}, and the gate needs a merge base: {DEEPEN}")
    return Finding("git", "ok", f"the whole history, of depth {depth:,}")


def sweeps_finding() -> Finding:
    try:
        if (project := find_project()) is None:
            detail = f"no {CONFIG_NAME}, so the shipped ones are used: `attnbench init` writes one"
            return Finding("sweeps", "warn", detail)
        sweeps = load_sweeps((), project)
    except UsageError as error:
        return Finding("sweeps", "warn", str(error))
    if absent := [
        str(source) for source in project.sources if not (project.root / source).is_dir()
    ]:
        return Finding(
            "sweeps", "warn", f"{CONFIG_NAME} names missing sources: {', '.join(absent)}"
        )
    return Finding("sweeps", "ok", f"valid: {', '.join(sweep.name for sweep in sweeps)}")
