"""A machine's change points, each with its direction, its cause and its range of commits."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from attnbench.history.accepts import added_since
from attnbench.history.failures import Failure, find_failures
from attnbench.history.model import METRIC_OF, Cause, Floats, Machine, setup_difference
from attnbench.history.pace import find_paces
from attnbench.history.series import Series, estimate_noise
from attnbench.history.shifts import Course, course_of
from attnbench.sweep.model import Accept
from attnbench.text.units import significant
from attnbench.verdict.steps import Shift
from attnbench.verdict.unpaired import is_above


@dataclass(frozen=True, kw_only=True)
class Change:
    track: int  # an index into `Machine.tracks`
    column: str  # a key of `METRIC_OF`
    kind: Literal["step", "creep"]
    # Indices into `Machine.commits`: the last result before, the first after, and a creep's end.
    base: int
    commit: int
    end: int
    rows: tuple[int, int]  # the track's, at `base` and at `end`
    suspects: int | None  # commits in base..end, measured or not; None if not known
    before: float
    after: float
    now: float  # the case's latest level
    noise: float  # the case's, as a ratio
    worse: bool | None  # None when the unit does not tell
    cause: Cause
    note: str
    doubt: str  # why it may be noise, if it may
    may_be_the_commit: bool  # it came with a new environment and a new commit, and may be either's
    open: bool  # the level has not come back since, and the case is still measured
    accepted: str = ""  # the reason, if an `accept` entry covers it

    @property
    def is_creep(self) -> bool:
        return self.kind == "creep"

    @property
    def confirmed(self) -> bool:
        return not self.doubt

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before > 0 and self.after >= 0 else None

    @property
    def may_be_regression(self) -> bool:
        return bool(self.worse) and self.open and self.cause == "code"

    @property
    def is_in_doubt(self) -> bool:
        """It is worse, and more results are needed to blame the commit or to clear it."""
        is_unsettled = not self.confirmed if self.cause == "code" else self.may_be_the_commit
        return bool(self.worse) and self.open and is_unsettled

    @property
    def is_regression(self) -> bool:
        return self.may_be_regression and self.confirmed


@dataclass(frozen=True, kw_only=True)
class Analysis:
    changes: list[Change]  # oldest first
    failures: list[Failure]
    courses: list[dict[str, Course]]  # by track and column


def analyse(machine: Machine) -> Analysis:
    every = {
        (index, column): Series(track, column, machine.on_branch)
        for index, track in enumerate(machine.tracks)
        for column in (METRIC_OF if track.benchmark.case else ("value",))
    }
    courses: list[dict[str, Course]] = [{} for _ in machine.tracks]
    noises = estimate_noise(list(every.values()))
    for ((track, column), series), noise in zip(every.items(), noises, strict=True):
        courses[track][column] = course_of(series, noise)

    peers = (index for index, track in enumerate(machine.tracks) if track.is_peer)
    with np.errstate(divide="ignore"):
        paces = find_paces(machine, {at: np.log(courses[at]["value"].steady) for at in peers})
    for own, pace in zip(courses, paces, strict=True):
        own["value"] = own["value"]._replace(
            figures=own["value"].figures._replace(pace=np.exp(pace))
        )

    changes = []
    for (track, column), series in every.items():
        course = courses[track][column]
        for shift, doubt in course.shifts:
            change = _describe(shift, doubt, track, series, course, machine)
            if series.track.is_peer and change.cause == "code":
                note = "a peer, which no commit changes"
                changes += [replace(change, cause="environment", note=note)] * change.confirmed
            elif column == "value" and change.ratio:
                changes.append(_less_the_machine(change, series, course, paces[track]))
            else:
                changes.append(change)
    changes.sort(key=lambda change: change.end)
    changes = _with_reasons(changes, machine)
    return Analysis(changes=changes, failures=find_failures(machine), courses=courses)


def _with_reasons(changes: list[Change], machine: Machine) -> list[Change]:
    """As in the gate, an entry counts once: for the newest loss of a case that it may explain."""
    used, explained = set(), list(changes)
    for at, change in reversed([*enumerate(changes)]):
        for entry in _covering(change, machine):
            if (use := (change.track, id(entry))) not in used:
                used.add(use)
                explained[at] = replace(change, accepted=entry.reason)
                break
    return explained


def _covering(change: Change, machine: Machine) -> list[Accept]:
    track, growth = machine.tracks[change.track], (change.ratio or math.inf) - 1
    if not (change.worse and change.open and track.sweep and (case := track.benchmark.case)):
        return []
    metric = METRIC_OF[change.column].name
    return [
        entry
        for entry in added_since(track.sweep, machine.commits[change.base].commit.hash)
        if entry.metric == metric and entry.match.matches(case) and growth <= (entry.up_to or 0)
    ]


def _describe(
    shift: Shift, doubt: str, track: int, series: Series, course: Course, machine: Machine
) -> Change:
    base, end = series.commit(shift.first - 1), series.commit(shift.last)
    rows = int(series.rows[shift.first - 1]), int(series.rows[shift.last])
    upgrade = ""
    if shift.kind == "step":
        upgrade = setup_difference(*(series.track.facts[row].setup for row in rows))
    if upgrade and base == end:
        upgrade += ", on the same commit"
    rose = shift.after > shift.before
    better = series.track.benchmark.better
    remaining = min((level - shift.before) * (1 if rose else -1) for level in shift.later)
    return Change(
        track=track,
        column=series.column,
        kind=shift.kind,
        base=base,
        commit=series.commit(shift.first),
        end=end,
        rows=rows,
        suspects=machine.commits_between(base, end),
        before=series.figure_at(shift.before),
        after=series.figure_at(shift.after),
        now=significant(float(course.steady[series.rows[-1]]), 9),
        noise=course.noise,
        worse=None if better is None else rose == (better == "lower"),
        cause="environment" if upgrade else "code",
        note=upgrade or _disturbance(shift, series),
        doubt=doubt,
        may_be_the_commit=bool(upgrade) and base != end and not series.track.is_peer,
        open=remaining >= series.floor and series.track.is_current,
    )


def _disturbance(shift: Shift, series: Series) -> str:
    """What may have held up the slower side of a step, and did not the faster."""
    if shift.kind == "creep" or not series.is_timed:
        return ""
    fast, slow = series.facts(shift.first - 1), series.facts(shift.first)
    if shift.after < shift.before:
        fast, slow = slow, fast
    only_slow = [each for each in slow.disturbances if each not in fast.disturbances]
    return f"the slower result is marked: {', '.join(only_slow)}" if only_slow else ""


def _less_the_machine(change: Change, series: Series, course: Course, paces: Floats) -> Change:
    """What is left of a change in time, once the machine's own is taken out."""
    (base, end), latest, facts = change.rows, int(series.rows[-1]), series.track.facts
    sign = 1 if change.after > change.before else -1

    def share_at(row: int) -> float:
        return float(sign * (paces[row] - paces[base]))

    def is_beyond_it(row: int, figure: float) -> bool:
        if not (series.is_precise[base] and series.is_precise[row]):
            return sign * math.log(figure / change.before) - max(share_at(row), 0) >= series.floor
        sides = course.figures.at(row), course.figures.at(base)
        return bool(is_above(*sides[::sign]))

    size, share = abs(math.log(change.after / change.before)), share_at(end)
    if share <= 0 or is_beyond_it(end, change.after):
        # Other programs slow each call on a CPU by a different amount.
        is_busy = change.cause == "code" and facts[end].timer == "wall" and 2 * share > size
        return (
            replace(change, doubt="the machine moved too, and may have been busy")
            if is_busy
            else change
        )
    # A small share can push a change under the noise, but does not explain it.
    is_alike = abs(size - share) < series.floor and 2 * share > size
    if change.cause == "environment":
        return replace(change, may_be_the_commit=change.may_be_the_commit and not is_alike)
    if change.open and size - share_at(latest) >= series.floor and is_beyond_it(latest, change.now):
        holds = 2 * sign * math.log(change.now / change.before) > size
        if holds and facts[end].setup == facts[latest].setup:
            return change  # the machine came back with no upgrade, so its move explains nothing
        return replace(change, doubt="the machine moved too, but only the machine came back")
    if is_alike:
        note = f"the machine was {math.exp(share):.2f}× {METRIC_OF['value'].words[sign > 0]} too"
        return replace(change, cause="environment", note=note, doubt="")
    return replace(change, doubt=change.doubt or "the machine moved too")
