"""`attnbench plan`: validates sweeps and lists their cases."""

from typing import Annotated

import typer

from attnbench.cli.case_json import planned_case
from attnbench.cli.options import CaseGlobs, JsonFlag, ShardOption, SweepNames
from attnbench.cli.output import print_json
from attnbench.project.config import find_project
from attnbench.project.work_tree import load_sweeps
from attnbench.sweep.select import select_jobs
from attnbench.wording import counted, printable

SchemaFlag = Annotated[
    bool, typer.Option("--schema", help="Print the JSON Schema of a sweep file instead.")
]


def command(
    names: SweepNames = None,
    case_globs: CaseGlobs = None,
    shard: ShardOption = None,
    as_json: JsonFlag = False,
    schema: SchemaFlag = False,
) -> None:
    """Validate sweeps and list their cases."""
    if schema:
        from attnbench.sweep.schema import schema_text

        print(schema_text(), end="")
        return
    sweeps = load_sweeps(names or (), find_project())
    jobs = select_jobs(sweeps, case_globs=case_globs or (), shard=shard)
    if as_json:
        print_json({"cases": [planned_case(job.sweep, job.case) for job in jobs]})
        return
    lines = []
    for sweep in sweeps:
        if ids := [f"  {job.case.id}" for job in jobs if job.sweep == sweep.name]:
            lines += [
                printable(f"{sweep.name} ({sweep.device}): {counted(len(ids), 'case')}"),
                *ids,
            ]
    print(*lines, f"{counted(len(jobs), 'case')} in all", sep="\n")
