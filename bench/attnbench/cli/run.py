"""`attnbench run`: measures the work tree as it is now."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attnbench.cli.axes import SweepsOrAxes, split_axes
from attnbench.cli.options import CaseGlobs, GpusOption, JsonFlag, ShardOption
from attnbench.cli.output import note, out, print_json
from attnbench.cli.progress import progress
from attnbench.drafts import check_writable
from attnbench.errors import Exit, UsageError
from attnbench.measure.results import FAULTS
from attnbench.project.work_tree import NO_GPU

if TYPE_CHECKING:
    from attnbench import Results

Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a row for each case.")]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write --json, for compare.")]


def command(
    words: SweepsOrAxes = None,
    case_globs: CaseGlobs = None,
    shard: ShardOption = None,
    gpus: GpusOption = None,
    as_json: JsonFlag = False,
    csv: Csv = None,
    save: Save = None,
) -> None:
    """Measure sweeps, or axes such as `model=llama3-8b N=4k`. Writes no history."""
    from attnbench.api.running import Run

    names, axes = split_axes(words or ())
    run = Run(names, axes, case_globs=case_globs or (), shard=shard, gpus=gpus, note=note)
    if csv and save and csv.resolve() == save.resolve():
        raise UsageError(f"{csv} is named twice, and one use would overwrite the other")
    for path in filter(None, (csv, save)):
        check_writable(path)
    try:
        with progress(len(run.jobs)) as on_job:
            run.measure(on_job)
    finally:
        # Whatever stopped the run, Ctrl-C included, what was measured is shown.
        results = run.results
        if as_json:
            print_json(results._document)
        elif results.rows:
            out.print(results, soft_wrap=True)
        if save and results.rows:
            results.to_json(save)
        if csv and results.rows:
            results.to_csv(csv)
    raise typer.Exit(_exit_status(results, is_one_off=bool(axes)))


def _exit_status(results: "Results", *, is_one_off: bool) -> Exit:
    rows = results.rows
    if any(row["status"] in FAULTS for row in rows):
        return Exit.SUBJECT_AT_FAULT
    if all(row["reason"] == NO_GPU.reason for row in rows):
        why = NO_GPU.reason if rows else "no case is selected (`attnbench plan` lists them)"
    elif is_one_off and all(row["status"] != "ok" for row in rows):
        why = "no implementation could run these cases"
    else:
        return Exit.OK
    note(f"Nothing was measured: {why}.")
    return Exit.NO_VERDICT
