"""`attnbench bisect`: names the first commit that regressed."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from attnbench.cli.gate_options import DEFAULT_BUDGET, Budget, Threshold
from attnbench.cli.options import CaseGlobs, JsonFlag, SweepNames
from attnbench.cli.output import err, out, print_json
from attnbench.core.errors import Exit
from attnbench.core.scratch import Scratch
from attnbench.project.config import Project, require_project
from attnbench.project.git import read_commit
from attnbench.text.wording import printable

if TYPE_CHECKING:
    from attnbench.gate.bisection import Bisection, Step


def command(
    good: Annotated[str, typer.Argument(help="A commit from before the regression.")],
    bad: Annotated[str, typer.Argument(help="A later commit that has it.")],
    names: SweepNames = None,
    case_globs: CaseGlobs = None,
    threshold: Threshold = None,
    budget: Budget = None,
    as_json: JsonFlag = False,
) -> None:
    """Name the first commit that regressed, by the gate's own test. Exits 3 if there is none."""
    from attnbench.gate.bisection import bisect
    from attnbench.gate.comparison import Effort
    from attnbench.gate.selection import Selection

    project = require_project()

    def on_step(step: "Step") -> None:
        err.print(f"{step.mark}: {_title(project, step.commit)}", soft_wrap=True)

    with Scratch() as scratch:
        found = bisect(
            project,
            good,
            bad,
            Selection(sweeps=names or (), case_globs=case_globs or ()),
            threshold=threshold,
            effort=Effort(budget=budget or DEFAULT_BUDGET),
            scratch=scratch,
            on_step=on_step,
        )
    if as_json:
        print_json(_document(found))
    else:
        _print(project, found)
    if found.first_bad is None:
        raise typer.Exit(Exit.NO_VERDICT)


def _document(found: "Bisection") -> dict[str, Any]:
    from attnbench.gate.reports.document import render_document

    return {
        "commit": found.first_bad and found.first_bad.commit,
        "untested": found.untested,
        "reason": (found.first_bad or found.steps[0]).report.reason,
        "steps": [{"commit": step.commit, "mark": step.mark} for step in found.steps],
        "cases": render_document((found.first_bad or found.steps[0]).report)["cases"],
    }


def _print(project: Project, found: "Bisection") -> None:
    from attnbench.gate.reports.terminal import render_terminal

    report = (found.first_bad or found.steps[0]).report
    out.print(render_terminal(report, out.width), soft_wrap=True)
    if found.first_bad is None:
        is_green = report.verdict == "pass"
        why = "show no regression" if is_green else "could not be compared in full"
        out.print(f"The two ends {why}, so there is nothing to bisect.")
        return
    out.print(f"\nFirst bad commit: {_title(project, found.first_bad.commit)}", soft_wrap=True)
    if found.untested:
        out.print("These come just before it and could not be judged, so one may be the cause:")
        for commit in found.untested:
            out.print(f"  {_title(project, commit)}", soft_wrap=True)


def _title(project: Project, commit: str) -> str:
    return f"{commit} {printable(read_commit(project.root, commit).subject)}"
