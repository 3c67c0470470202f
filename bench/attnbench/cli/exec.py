"""`attnbench exec`: runs one case with no timer attached."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from attnbench.cli.axes import split_axes
from attnbench.cli.output import note
from attnbench.core.errors import Exit, UsageError
from attnbench.core.results import FAULTS, CaseFailed
from attnbench.measure.bare import run_bare
from attnbench.measure.environment import probe_environment
from attnbench.measure.work_tree import (
    NO_GPU,
    can_run,
    configs_folder,
    load_sweeps,
    read_each,
    work_tree_subject,
)
from attnbench.project.build import built
from attnbench.project.checkout import check_out, resolve_commit
from attnbench.project.config import Project, find_project, require_project
from attnbench.project.overwriting import check_outputs, files_read
from attnbench.project.subject import Subject, top_level_modules
from attnbench.sweep.model import Axes, Job, Sweep
from attnbench.sweep.select import all_sweeps, find_sweeps, select_jobs
from attnbench.text.wording import printable

MATCHES_SHOWN = 10

CaseOrAxes = Annotated[
    list[str],
    typer.Argument(
        metavar="CASE | AXIS=VALUE...",
        help="An id, SWEEP/id, or a glob that matches just one case; or the axes of one case.",
    ),
]
Ref = Annotated[
    str | None,
    typer.Option("--ref", metavar="REF", help="Run this commit's code, not the work tree's."),
]
SweepOptions = Annotated[
    list[str] | None,
    typer.Option("--sweep", metavar="SWEEP", help="Where to look. Default: in every sweep."),
]
Repeat = Annotated[int, typer.Option("--repeat", min=1, help="Calls after the one that compiles.")]
Trace = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a trace of those calls, for Perfetto.")
]


def command(
    words: CaseOrAxes,
    ref: Ref = None,
    names: SweepOptions = None,
    repeat: Repeat = 1,
    trace: Trace = None,
) -> None:
    """Run one case with no timer attached, for a profiler or a debugger."""
    cases, axes = split_axes(words)
    if len(cases) > 1:
        raise UsageError(f"give one case, not {len(cases)}: a glob needs quotes around it")
    if axes and names:
        raise UsageError("axes take the place of a sweep: leave out --sweep")
    if trace:
        project = find_project()
        check_outputs([trace], inputs=files_read(_read(names or (), axes, project)[0], project))
    case = cases[0] if cases else "*"
    chosen = (
        _in_work_tree(case, names or (), axes) if ref is None else _at(ref, case, names or (), axes)
    )
    with chosen as (subject, job):
        try:
            if not can_run(job.case.device):
                raise CaseFailed(NO_GPU.status, str(NO_GPU.reason))
            run_bare(subject, job, repeat=repeat, trace=trace)
        except CaseFailed as failure:
            note(f"{job.name}: {failure.status}: {failure.reason}")
            at_fault = failure.status in FAULTS
            raise typer.Exit(Exit.SUBJECT_AT_FAULT if at_fault else Exit.NO_VERDICT) from None
    note(f"ran {job.name}" + (f"; open {trace} at https://ui.perfetto.dev" if trace else ""))


@contextmanager
def _in_work_tree(case: str, names: Sequence[str], axes: Axes) -> Iterator[tuple[Subject, Job]]:
    project = find_project()
    sweeps, mistakes = _read(names, axes, project)
    job = _only_job(case, sweeps, mistakes)
    with work_tree_subject(project, sweeps) as subject:
        yield subject, job


@contextmanager
def _at(ref: str, case: str, names: Sequence[str], axes: Axes) -> Iterator[tuple[Subject, Job]]:
    """The commit's own sweeps say how to call it. The work tree's serve for a newer case."""
    project = require_project()
    sweeps, mistakes = _read(names, axes, project)
    with TemporaryDirectory(prefix="attnbench-") as scratch:
        old = check_out(project, resolve_commit(project, ref), Path(scratch))
        old_sweeps, _ = read_each(all_sweeps(configs_folder(old.project)), old.project)
        if names or axes:
            old_sweeps = [one for one in old_sweeps if one.name in {new.name for new in sweeps}]
        was_there = select_jobs(old_sweeps, case_globs=[case])
        job = _only_job(case, old_sweeps if was_there else sweeps, mistakes)
        old = built(old, probe_environment())
        yield old.subject(also_pin=top_level_modules(project.source_roots)), job


def _read(
    names: Sequence[str], axes: Axes, project: Project | None
) -> tuple[list[Sweep], list[str]]:
    if axes:
        return load_sweeps((), project, axes), []
    configs = configs_folder(project)
    return read_each(find_sweeps(names, configs) if names else all_sweeps(configs), project)


def _only_job(case: str, sweeps: Sequence[Sweep], mistakes: Sequence[str]) -> Job:
    """A broken sweep stands in the way only if no other one has the case."""
    jobs = select_jobs(sweeps, case_globs=[case])
    jobs = [job for job in jobs if can_run(job.case.device)] or jobs
    if not jobs:
        unmatched = f"no case matches {case!r}: `attnbench plan` lists their ids"
        raise UsageError("\n".join([unmatched, *mistakes]))
    first = jobs[0]
    if any((job.case, job.implementation) != (first.case, first.implementation) for job in jobs):
        listed = [f"  {printable(job.name)}" for job in jobs[:MATCHES_SHOWN]]
        more = ["  ..."] if len(jobs) > MATCHES_SHOWN else []
        heading = f"{case!r} matches {len(jobs)} cases: give one of them"
        raise UsageError("\n".join([heading, *listed, *more]))
    return first
