"""Finds the first commit that the gate would have stopped."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from attnbench.core.errors import UsageError
from attnbench.core.metrics import RED
from attnbench.gate.comparison import Comparison, Effort, prepare_comparison
from attnbench.gate.decide import decide
from attnbench.gate.renames import find_renames
from attnbench.gate.selection import Selection, read_sweeps
from attnbench.gate.side import Side
from attnbench.gate.verdicts import CaseReport, Report
from attnbench.measure.work_tree import can_run
from attnbench.project.checkout import DEEPEN, check_out, resolve_commit
from attnbench.project.config import Project
from attnbench.project.git import git, is_shallow, top_of
from attnbench.store.saved_gates import CaseLog, Recording

Mark = Literal["good", "bad", "stepped over"]


@dataclass(frozen=True, kw_only=True)
class Step:
    commit: str
    mark: Mark
    report: Report  # of this commit against the good end


@dataclass(frozen=True, kw_only=True)
class Bisection:
    steps: list[Step]  # the first is the bad end's
    first_bad: Step | None  # None if the bad end is not red
    untested: list[str]  # commits just before it that were stepped over, and may be at fault


def bisect(
    project: Project,
    good_ref: str,
    bad_ref: str,
    selection: Selection,
    *,
    threshold: float | None,
    effort: Effort,
    scratch: Path,
    on_step: Callable[[Step], None],
) -> Bisection:
    good, bad = resolve_commit(project, good_ref), resolve_commit(project, bad_ref)
    if good == bad or git(project.root, "rev-list", "-1", good, f"^{bad}"):
        hint = f": {DEEPEN}" if is_shallow(project.root) and good != bad else ""
        raise UsageError(f"{good_ref} (good) must be an ancestor of {bad_ref} (bad){hint}")
    top = top_of(project.root)
    base, head = (
        Side(checkout=check_out(project, end, scratch / end / top.name)) for end in (good, bad)
    )
    ends = prepare_comparison(base, head, selection, top=top, threshold=threshold)
    jobs_by_case = {job.key: job for job in ends.jobs}

    def judge(side: Side, logs: Sequence[CaseLog], gaps: Sequence[str] = ()) -> Report:
        # An `accept` entry excuses a regression, which is no reason not to find it.
        blank = {"accept": (), "base": None, "head": None}
        cases = [log.model_copy(update={**blank, "pairs": []}) for log in logs]
        recording = Recording(
            device=ends.recording.device,
            base=ends.base.version,
            head=side.version,
            gaps=list(gaps),
            cases=cases,
        )
        jobs = [jobs_by_case[log.sweep, log.id] for log in logs]
        Comparison(base=ends.base, head=side, jobs=jobs, recording=recording).measure(effort)
        if recording.refusal:
            raise UsageError(recording.refusal)
        return decide(recording)

    report = judge(ends.head, ends.recording.cases, ends.recording.gaps)
    symptoms = _symptoms(report)
    if not symptoms:
        mark: Mark = "good" if report.verdict == "pass" else "stepped over"
        step = Step(commit=bad, mark=mark, report=report)
        return Bisection(steps=[step], first_bad=None, untested=[])
    steps = [Step(commit=bad, mark="bad", report=report)]
    on_step(steps[0])
    controls = [log for log in ends.recording.cases if log.control]
    # One control is enough to notice that the machine moved.
    watched = [case.log for case in symptoms] + controls[:1]

    def test(commit: str) -> Mark:
        checkout = check_out(project, commit, scratch / commit / top.name)
        found = read_sweeps(selection.sweeps, checkout, top=top, has_gpu=can_run("cuda"))
        side = Side(checkout=checkout).with_sweeps(found).built()
        # The commit may lie on either side of a rename.
        names = find_renames(side, ends.head, {}).earlier | find_renames(ends.base, side, {}).later
        report = judge(replace(side, stand_ins=names), watched)
        shutil.rmtree(checkout.top)
        steps.append(Step(commit=commit, mark=_mark(symptoms, report), report=report))
        on_step(steps[-1])
        return steps[-1].mark

    first_bad, untested = search(project.root, good, bad, test)
    culprit = next(step for step in steps if step.commit == first_bad)
    return Bisection(steps=steps, first_bad=culprit, untested=untested)


def search(repo: Path, good: str, bad: str, test: Callable[[str], Mark]) -> tuple[str, list[str]]:
    """The earliest commit marked bad, and those before it that could not be marked."""
    cleared, stepped_over = [f"^{good}"], set()
    while True:
        # Each line starts with a suspect. The one that best halves the rest comes first.
        lines = git(repo, "rev-list", "--bisect-all", bad, *cleared, "--").splitlines()
        suspects = [line.split()[0] for line in lines if not line.startswith(bad)]
        commit = next((commit for commit in suspects if commit not in stepped_over), None)
        if commit is None:
            return bad, suspects
        match test(commit):
            case "bad":
                bad = commit
            case "good":
                cleared.append(f"^{commit}")
            case "stepped over":
                stepped_over.add(commit)


def _symptoms(report: Report) -> list[CaseReport]:
    """The red cases to follow: those that got slower or larger, or failing that, those broken."""
    red = [case for case in report.cases if case.verdict in RED]
    return [case for case in red if case.verdict != "broken"] or red


def _mark(symptoms: Sequence[CaseReport], report: Report) -> Mark:
    def symptom(case: CaseReport) -> object:
        # A commit that crashes says nothing of where a wrong result began.
        return case.verdict in RED, case.log.head and case.log.head.status

    cases = report.cases[: len(symptoms)]
    if any(symptom(now) == symptom(sought) for now, sought in zip(cases, symptoms, strict=True)):
        return "bad"
    unclear = any(case.verdict not in ("same", "faster", "new") for case in cases)
    return "stepped over" if unclear else "good"
