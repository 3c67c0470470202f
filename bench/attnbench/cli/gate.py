"""`attnbench gate`: the merge gate."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from attnbench.cli.gate_options import DEFAULT_BUDGET, Budget, Threshold
from attnbench.cli.options import CaseGlobs, GpusOption, JsonFlag, ShardOption, SweepNames
from attnbench.cli.output import note, out, print_json
from attnbench.core.case import Device
from attnbench.core.errors import UsageError
from attnbench.core.scratch import Scratch
from attnbench.project.config import Project, require_project
from attnbench.project.git import top_of
from attnbench.sweep.select import all_sweeps
from attnbench.text.wording import counted

if TYPE_CHECKING:
    from attnbench.gate.comment import PullRequest
    from attnbench.gate.comparison import Comparison, Effort
    from attnbench.gate.outputs import Outputs
    from attnbench.gate.verdicts import Report
    from attnbench.store.saved_gates import Recording


def _option(metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False, **limits)


def command(
    names: SweepNames = None,
    base: Annotated[str | None, _option("REF", "Compare with the merge base of this.")] = None,
    head: Annotated[str | None, _option("REF", "The change. Default: the work tree.")] = None,
    case_globs: CaseGlobs = None,
    device: Annotated[Device | None, _option("cuda|cpu", "Only sweeps for this device.")] = None,
    shard: ShardOption = None,
    gpus: GpusOption = None,
    threshold: Threshold = None,
    budget: Budget = None,
    min_pairs: Annotated[
        int | None, _option("N", "Measure settled cases too, for N process pairs.", min=1)
    ] = None,
    base_python: Annotated[str | None, _option("PYTHON", "The base's interpreter.")] = None,
    head_python: Annotated[str | None, _option("PYTHON", "The head's interpreter.")] = None,
    save: Annotated[Path | None, _option("FILE", "Keep the samples, for --replay.")] = None,
    replay: Annotated[
        list[Path] | None, _option("FILE...", "Decide again from a saved gate, or all its shards.")
    ] = None,
    as_json: JsonFlag = False,
    markdown: Annotated[Path | None, _option("FILE", "Write the report as Markdown.")] = None,
    junit: Annotated[Path | None, _option("FILE", "Write the report as JUnit XML.")] = None,
    comment: Annotated[
        int | None, _option("NUMBER", "Keep the report in a comment on this pull request.", min=1)
    ] = None,
) -> None:
    """Measure a change against its merge base. Exits 0 if green, 1 if red, 3 if undecided."""
    from attnbench.gate.comment import PullRequest
    from attnbench.gate.decide import decide
    from attnbench.gate.outputs import Outputs
    from attnbench.gate.verdicts import EXIT_STATUS

    outputs = Outputs(save=save, markdown=markdown, junit=junit, warn=note)
    pull_request = PullRequest.from_environment(comment) if comment else None
    if replay:
        measuring = {
            "--base": base,
            "--head": head,
            "--case": case_globs,
            "--device": device,
            "--shard": shard,
            "--gpus": gpus,
            "--budget": budget,
            "--min-pairs": min_pairs,
            "--base-python": base_python,
            "--head-python": head_python,
            "--save": save,
        }
        if given := [option for option, value in measuring.items() if value]:
            raise UsageError(f"--replay measures nothing, so it takes no {' or '.join(given)}")
        # A shell expands `--replay shards/*.json` into one value and some arguments.
        files = [*replay, *map(Path, names or ())]
        recordings = _replay(files, threshold, outputs)
    elif base:
        from attnbench.gate.comparison import Effort, prepare_comparison
        from attnbench.gate.selection import Selection
        from attnbench.gate.side import Side
        from attnbench.measure.spread import count_cards
        from attnbench.project.checkout import lay_out

        effort = Effort(
            budget=budget or DEFAULT_BUDGET, min_pairs=min_pairs or 0, cards=count_cards(gpus)
        )
        selection = Selection(
            sweeps=names or (), case_globs=case_globs or (), device=device, shard=shard
        )
        with Scratch() as scratch:
            project = require_project()
            old, new = lay_out(project, base, head, scratch)
            outputs.check(inputs=[project.root / project.config_name])  # before any build
            comparison = prepare_comparison(
                Side(checkout=old, python=_interpreter("--base-python", base_python)),
                Side(checkout=new, python=_interpreter("--head-python", head_python)),
                selection,
                top=top_of(project.root),
                threshold=threshold,
            )
            outputs.check(inputs=_inputs(comparison, project))
            _measure(comparison, effort, outputs)
            recordings = [comparison.recording]
    else:
        raise UsageError("say what to compare with: --base REF (or --replay FILE)")
    report = decide(*recordings, merging=bool(replay))
    # The terminal comes last, as it may be closed or full.
    try:
        outputs.write_reports(report, recordings)
    finally:
        _publish(report, pull_request, as_json=as_json)
    raise typer.Exit(EXIT_STATUS[report.verdict])


def _replay(files: list[Path], threshold: float | None, outputs: "Outputs") -> list["Recording"]:
    from attnbench.gate.shards import read_recordings, saved_files

    outputs.check(inputs=saved_files(files))
    recordings = read_recordings(files)
    for recording in recordings:
        for case in recording.cases:
            case.threshold = threshold or case.threshold
    return recordings


def _inputs(comparison: "Comparison", project: Project) -> list[Path]:
    """As the work tree has them, even where a commit's own versions were read."""
    paths = all_sweeps(project.root / project.configs)
    for side in (comparison.base, comparison.head):
        top, repo = side.checkout.top, side.checkout.repo
        paths += [
            repo / path.relative_to(top) if path.is_relative_to(top) else path
            for path in side.inputs
        ]
    return paths


def _measure(comparison: "Comparison", effort: "Effort", outputs: "Outputs") -> None:
    def on_pair(number: int, cases: int, card: int | None) -> None:
        outputs.write_recording(comparison.recording)
        where = "" if card is None else f"GPU {card}, "
        note(f"{where}pair {number}: {counted(cases, 'case')} to measure")

    try:
        comparison.measure(effort, on_pair=on_pair)
    finally:
        outputs.write_recording(comparison.recording, is_last=True)


def _publish(report: "Report", pull_request: "PullRequest | None", *, as_json: bool) -> None:
    from attnbench.gate.comment import CommentFailed
    from attnbench.gate.reports.document import render_document
    from attnbench.gate.reports.markdown import render_markdown
    from attnbench.gate.reports.terminal import render_terminal

    if pull_request:
        try:
            pull_request.comment(render_markdown(report))
        except CommentFailed as failure:  # the verdict stands without it
            note(f"attnbench: {failure}")
    if as_json:
        print_json(render_document(report))
    else:
        out.print(render_terminal(report, out.width), soft_wrap=True)


def _interpreter(option: str, python: str | None) -> str | None:
    if python is None:
        return None
    if not (found := shutil.which(os.path.expanduser(python))):  # noqa: PTH111
        raise UsageError(f"{option}: {python} is not a program")
    # Not resolved: a virtual environment's python is a link, and works only under its own name.
    return str(Path(found).absolute())
