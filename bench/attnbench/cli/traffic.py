"""`attnbench traffic`: counts the HBM and L2 bytes of each case."""

from typing import Annotated

import typer

from attnbench.cli.options import CaseGlobs, JsonFlag, SweepNames
from attnbench.cli.output import note
from attnbench.cli.progress import progress
from attnbench.core.errors import Exit, UsageError
from attnbench.core.results import FAULTS
from attnbench.measure.ncu import HOW_TO_INSTALL, NoCounters, find_ncu
from attnbench.measure.work_tree import can_run, load_sweeps, work_tree_subject
from attnbench.project.config import find_project
from attnbench.sweep.model import Job
from attnbench.sweep.select import select_jobs

Machine = Annotated[
    str | None,
    typer.Option("--machine", metavar="NAME", help="Store as `asv run --machine NAME` does."),
]


def command(
    names: SweepNames = None,
    case_globs: CaseGlobs = None,
    machine: Machine = None,
    as_json: JsonFlag = False,
) -> None:
    """Count the HBM and L2 bytes of each case with Nsight Compute, and store them."""
    from attnbench.cli.traffic_output import print_traffic
    from attnbench.traffic.survey import Survey, find_destination

    project = find_project()
    sweeps = load_sweeps(names or (), project)
    if not (jobs := select_jobs(sweeps, case_globs=case_globs or ())):
        raise UsageError("no case is selected: `attnbench plan` lists them")
    if (ncu := find_ncu()) is None:
        raise NoCounters(f"bytes are counted on a GPU by ncu, which is missing: {HOW_TO_INSTALL}")
    jobs = _countable(jobs)

    destination = find_destination(project, machine, note)
    survey = Survey(ncu, destination, note)
    try:
        with work_tree_subject(project, sweeps) as subject:
            survey.run(subject, jobs, progress)
    finally:
        found = [survey.found[job.key] for job in jobs if job.key in survey.found]
        print_traffic(found, destination.commit.hash if destination else None, as_json=as_json)
    if any(traffic.measurement.status in FAULTS for traffic in found):
        raise typer.Exit(Exit.SUBJECT_AT_FAULT)
    if not any(traffic.counts for traffic in found):
        note("Nothing was counted, as no case ran.")
        raise typer.Exit(Exit.NO_VERDICT)
    where = f"Stored with the results of {destination.commit.hash[:8]}. " if destination else ""
    note(f"{where}ncu's own output is in {survey.log}")


def _countable(jobs: list[Job]) -> list[Job]:
    if not can_run("cuda"):
        raise NoCounters("bytes are counted on a GPU, and none is usable: see `attnbench doctor`")
    on_gpu = [job for job in jobs if job.case.device == "cuda"]
    if not on_gpu:
        raise UsageError("bytes are counted on a GPU: choose a sweep with `device: cuda`")
    if left_out := sorted({job.sweep for job in jobs} - {job.sweep for job in on_gpu}):
        note(f"These sweeps run on the CPU, so they are left out: {', '.join(left_out)}")
    return on_gpu
