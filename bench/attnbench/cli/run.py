"""`attnbench run`: measures the work tree as it is now."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import typer

from attnbench.cli.case_json import measured_case
from attnbench.cli.comparison import Comparison, compare
from attnbench.cli.options import CaseGlobs, JsonFlag, ShardOption, SweepNames
from attnbench.cli.output import note, out, print_json
from attnbench.cli.progress import with_progress
from attnbench.cli.run_table import run_table
from attnbench.errors import AttnbenchError, Exit
from attnbench.measure.cpu_load import CpuLoad
from attnbench.measure.environment import probe_environment
from attnbench.measure.outcome import Outcome
from attnbench.measure.results import FAULTS, Ceilings
from attnbench.measure.supervisor import Supervisor
from attnbench.project.config import find_project
from attnbench.project.work_tree import NO_GPU, can_run, load_sweeps, work_tree_subject
from attnbench.sweep.model import Sweep
from attnbench.sweep.select import Shard, select_jobs


def command(
    names: SweepNames = None,
    case_globs: CaseGlobs = None,
    shard: ShardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the work tree as it is now. Writes no history."""
    project = find_project()
    sweeps = load_sweeps(names or (), project)
    if not names:
        sweeps = _that_fit(sweeps)
    jobs = select_jobs(sweeps, case_globs=case_globs or (), shard=shard)

    outcomes: list[Outcome] = []
    ceilings: dict[str, Ceilings] = {}
    load = CpuLoad()
    with work_tree_subject(project, sweeps) as subject, Supervisor(subject) as supervisor:
        supervisor.expect(job for job in jobs if can_run(job.case.device))
        try:
            for job in with_progress(jobs):
                measurement = supervisor.measure(job) if can_run(job.case.device) else NO_GPU
                outcomes.append(Outcome.of(job, measurement))
            ceilings = _ceilings(supervisor, outcomes)
        finally:
            # Whatever stopped the run, Ctrl-C included, what was measured is shown.
            baselines = {sweep.name: sweep.baseline for sweep in sweeps}
            rows = compare(outcomes, ceilings, baselines)
            if as_json:
                _print_json(rows, ceilings, complete=len(outcomes) == len(jobs), shard=shard)
            elif outcomes:
                table = run_table(rows, probe_environment(), baselines)
                out.print(*table, sep="\n", soft_wrap=True)
    if busy := load.warning():
        note(busy)
    raise typer.Exit(_exit_status(outcomes))


def _that_fit(sweeps: Sequence[Sweep]) -> list[Sweep]:
    if left_out := [sweep.name for sweep in sweeps if not can_run(sweep.device)]:
        note(f"No usable GPU, so these sweeps are left out: {', '.join(left_out)}")
    return [sweep for sweep in sweeps if can_run(sweep.device)]


def _ceilings(supervisor: Supervisor, outcomes: Sequence[Outcome]) -> dict[str, Ceilings]:
    """Taken last, as they heat the card."""
    found: dict[str, Ceilings] = {}
    for device in sorted({outcome.case.device for outcome in outcomes if outcome.flops_per_second}):
        try:
            found[device] = supervisor.ceilings(device)
        except AttnbenchError as error:
            note(str(error))
    return found


def _print_json(
    rows: Sequence[Comparison],
    ceilings: Mapping[str, Ceilings],
    *,
    complete: bool,
    shard: Shard | None,
) -> None:
    print_json(
        {
            "complete": complete,
            "shard": shard and str(shard),
            "environment": asdict(probe_environment()),
            "ceilings": {device: asdict(found) for device, found in ceilings.items()},
            "cases": [measured_case(row) for row in rows],
        }
    )


def _exit_status(outcomes: Sequence[Outcome]) -> Exit:
    if any(outcome.measurement.status in FAULTS for outcome in outcomes):
        return Exit.SUBJECT_AT_FAULT
    if all(outcome.measurement is NO_GPU for outcome in outcomes):
        why = NO_GPU.reason if outcomes else "no case is selected (`attnbench plan` lists them)"
        note(f"Nothing was measured: {why}.")
        return Exit.NO_VERDICT
    return Exit.OK
