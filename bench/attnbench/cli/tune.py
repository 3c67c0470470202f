"""`attnbench tune`: searches block sizes, warps and stages."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from attnbench.cli.options import CaseGlobs, JsonFlag
from attnbench.cli.output import note
from attnbench.cli.progress import progress
from attnbench.core.errors import Exit, UsageError
from attnbench.core.results import FAULTS
from attnbench.measure.environment import model_name, probe_environment
from attnbench.measure.work_tree import NO_GPU, can_run, load_sweeps, work_tree_subject
from attnbench.project.config import Project, find_project
from attnbench.project.overwriting import check_outputs, files_read
from attnbench.sweep.model import Job
from attnbench.sweep.select import select_jobs
from attnbench.text.wording import counted
from attnbench.tune.space import USUAL_VALUES, plan_searches

FLASH_TABLES = Path("attnkernels", "tables")
OTHER_TABLES = Path("tuned")

SweepName = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's name, or its file.")]
Folder = Annotated[
    Path | None,
    typer.Option(
        "--out",
        metavar="DIR",
        file_okay=False,
        help=f"The folder of tables. Default: the one that flash reads, or else {OTHER_TABLES}/.",
    ),
]


def command(
    name: SweepName, case_globs: CaseGlobs = None, folder: Folder = None, as_json: JsonFlag = False
) -> None:
    """Search a kernel's block sizes, warps and stages, and write a table for this GPU."""
    from attnbench.cli.tune_output import print_results
    from attnbench.tune.confirm import Result, confirm
    from attnbench.tune.screen import screen
    from attnbench.tune.table import read_table, write_table

    project = find_project()
    sweeps = load_sweeps([name], project)
    if len(sweeps) > 1:
        raise UsageError(f"{name} holds {len(sweeps)} sweeps: tune one at a time")
    if not (searches := plan_searches(select_jobs(sweeps, case_globs=case_globs or ()))):
        raise UsageError(
            "nothing to tune: select forward cases of flash, or of a kernel whose `knobs` have "
            f"values in the matrix or are among {', '.join(USUAL_VALUES)}"
        )
    if not can_run(sweeps[0].device):
        note(f"Nothing was tuned: {NO_GPU.reason}.")
        raise typer.Exit(Exit.NO_VERDICT)

    environment = probe_environment()
    if sweeps[0].device == "cpu":
        environment = replace(environment, gpu=None)
    file_name = f"{model_name(environment)}.json"
    paths = [(folder or _folder_for(search.default, project)) / file_name for search in searches]
    # Read now, so that a bad file does not cost a search.
    tables = {path: read_table(path, environment.gpu or environment.cpu) for path in paths}
    check_outputs(
        [path for path in tables if path.parent.exists()], inputs=files_read(sweeps, project)
    )

    results: list[Result] = []
    settings = sum(len(one.candidates) for one in searches)
    try:
        with (
            work_tree_subject(project, sweeps) as subject,
            progress(settings + len(searches)) as on_job,
        ):
            note(f"Trying {counted(settings, 'setting')}")
            for screenings in screen(subject, searches, on_job):
                note("Running the fastest against the defaults")
                results += confirm(subject, screenings)
                for path, table in tables.items():
                    own = [one for one, home in zip(results, paths, strict=False) if home == path]
                    tables[path] = table.updated(own, environment)
                    if tables[path] != table:
                        write_table(path, tables[path])
                        note(f"Wrote {path}")
    finally:
        print_results(results, paths, as_json=as_json)

    unsolved = [result.screening for result in results if result.verdict == "none"]
    if any(screening.default.status in FAULTS for screening in unsolved):
        raise typer.Exit(Exit.SUBJECT_AT_FAULT)
    if len(unsolved) == len(results):
        note("Nothing was tuned, as no setting could be timed.")
        raise typer.Exit(Exit.NO_VERDICT)


def _folder_for(job: Job, project: Project | None) -> Path:
    if project is None:
        return OTHER_TABLES
    if job.implementation.algorithm == "flash":
        for root in project.source_roots:
            if (root / FLASH_TABLES.parent).is_dir():
                return root / FLASH_TABLES
    return project.root / OTHER_TABLES
