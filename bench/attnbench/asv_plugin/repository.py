"""What asv, which measures commits, needs to know of the work tree that it was started in."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from asv.console import log

from attnbench.errors import UsageError
from attnbench.measure.subject import Subject
from attnbench.project.config import CONFIG_NAME, Project
from attnbench.project.provenance import uncommitted_edits
from attnbench.sweep.model import Job

FILES_NAMED = 3


def warn_of_edits(project: Project) -> None:
    if edited := uncommitted_edits(project):
        others = f" and {len(edited) - FILES_NAMED} more" if edited[FILES_NAMED:] else ""
        log.warning(
            f"Uncommitted edits are left out: {', '.join(edited[:FILES_NAMED])}{others}. "
            "asv measures commits; `attnbench run` measures the work tree."
        )


def check_pinned(subject: Subject, jobs: Iterable[Job], repo: Path) -> None:
    """Code that an editable install takes from the work tree would be the same at every commit."""
    modules = {job.implementation.module.partition(".")[0] for job in jobs}
    for module in sorted(modules - subject.pinned - {"attnbench"}):
        spec = find_spec(module)
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        for place in (Path(place).resolve() for place in places if place):
            if place.is_relative_to(repo) and "site-packages" not in place.relative_to(repo).parts:
                raise UsageError(
                    f"{module} would come from the work tree at every commit: add "
                    f'"{place.parent.relative_to(repo)}" to "sources" in {CONFIG_NAME}'
                )
