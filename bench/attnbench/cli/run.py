"""`attnbench run`: measures the work tree as it is now."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attnbench.cli.axes import SweepsOrAxes, split_axes
from attnbench.cli.options import CaseGlobs, GpusOption, JsonFlag, ShardOption
from attnbench.cli.output import note, out, print_json
from attnbench.cli.progress import progress
from attnbench.cli.streams import stdout_failure
from attnbench.core.errors import Exit
from attnbench.core.results import FAULTS
from attnbench.measure.work_tree import NO_GPU
from attnbench.project.overwriting import check_outputs
from attnbench.text.wording import counted

if TYPE_CHECKING:
    from attnbench import Results

Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a row for each case.")]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write --json, for compare.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 unless every case is ok.")]


def command(
    words: SweepsOrAxes = None,
    case_globs: CaseGlobs = None,
    shard: ShardOption = None,
    gpus: GpusOption = None,
    as_json: JsonFlag = False,
    csv: Csv = None,
    save: Save = None,
    markdown: Markdown = None,
    strict: Strict = False,
) -> None:
    """Measure sweeps, or axes such as `model=llama3-8b N=4k`. Writes no history."""
    from attnbench.api.running import Run
    from attnbench.api.saving import Saving

    names, axes = split_axes(words or ())
    run = Run(names, axes, case_globs=case_globs or (), shard=shard, gpus=gpus, note=note)
    check_outputs((csv, save, markdown), inputs=run.inputs)
    saving = Saving(save, csv, markdown)
    try:
        with progress(len(run.jobs)) as on_job:
            run.measure(saving, on_job)
    finally:
        # Whatever stopped the run, Ctrl-C included, what was measured is saved and then shown.
        results = run.results
        failures = saving.finish(results)
        if as_json:
            print_json(results._document)
        elif results.rows:
            out.print(results, soft_wrap=True)
        for failure in failures:
            note(f"attnbench: {failure}")
        if not failures and not stdout_failure():
            saving.drop_spare()
        if saving.spare:
            note(f"What was measured is kept in {saving.spare}")
    status = _exit_status(results, strict=strict)
    raise typer.Exit(status or (Exit.HARNESS_FAILED if failures else Exit.OK))


def _exit_status(results: "Results", *, strict: bool) -> Exit:
    rows = results.rows
    if any(row["status"] in FAULTS for row in rows):
        return Exit.SUBJECT_AT_FAULT
    if strict and (lacking := sum(row["status"] != "ok" for row in rows)):
        note(f"--strict: {counted(lacking, 'case')} did not run.")
        return Exit.SUBJECT_AT_FAULT
    if results.has_times:
        return Exit.OK
    why = "no implementation could run these cases"
    if all(row["reason"] == NO_GPU.reason for row in rows):
        why = str(NO_GPU.reason) if rows else "no case is selected (`attnbench plan` lists them)"
    note(f"Nothing was measured: {why}.")
    return Exit.NO_VERDICT
