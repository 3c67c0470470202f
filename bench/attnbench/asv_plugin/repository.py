"""What asv, which measures commits, needs to know of the work tree that it was started in."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from asv.console import log

from attnbench.core.errors import UsageError
from attnbench.measure.supervisor import Supervisor
from attnbench.project.checkout import Checkout
from attnbench.project.config import CONFIG_NAME, Project
from attnbench.project.git import git
from attnbench.project.leaks import leak_from_work_tree
from attnbench.project.provenance import uncommitted_edits
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job
from attnbench.text.wording import first_few

FILES_NAMED = 3


def warn_of_edits(project: Project) -> None:
    if edited := uncommitted_edits(project):
        log.warning(
            f"Uncommitted edits are left out: {first_few(edited, FILES_NAMED)}. "
            "asv measures commits; `attnbench run` measures the work tree."
        )
    if _build_command_is_edited(project):
        log.warning('Each commit is built by its own "build_command": commit the edit to use it.')


def _build_command_is_edited(project: Project) -> bool:
    try:
        diff = git(project.root, "diff-index", "-U0", "HEAD", "--", project.config_name)
    except UsageError:
        return False  # the settings lie outside any repository
    return any(line[0] in "+-" and '"build_command"' in line for line in diff.split("\n") if line)


def check_files(checkout: Checkout, supervisor: Supervisor) -> None:
    """After a case, and before it is stored under the commit."""
    used, supervisor.files_used = supervisor.files_used, FilesUsed()
    if leak := leak_from_work_tree(checkout, used):
        raise UsageError(leak)


def check_pinned(subject: Subject, jobs: Iterable[Job], repo: Path) -> None:
    """Code that an editable install takes from the work tree would be the same at every commit."""
    modules = {job.implementation.subject_module.partition(".")[0] for job in jobs}
    for module in sorted(modules - subject.pinned - {"attnbench"}):
        spec = find_spec(module)
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        for place in (Path(place).resolve() for place in places if place):
            if place.is_relative_to(repo) and "site-packages" not in place.relative_to(repo).parts:
                raise UsageError(
                    f"{module} would come from the work tree at every commit: add "
                    f'"{place.parent.relative_to(repo)}" to "sources" in {CONFIG_NAME}'
                )
