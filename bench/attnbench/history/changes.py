"""A machine's change points, each with its direction, its cause and its range of commits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from attnbench.history.model import METRIC_OF, Machine, Revision, Setup
from attnbench.history.series import Series, estimate_noise, floor_of, is_peer
from attnbench.history.steps import Shift, find_shifts
from attnbench.measure.gpu_noise import POWER_CAP_COST

_FOLLOWED = [column for column, metric in METRIC_OF.items() if metric.followed]


@dataclass(frozen=True, kw_only=True)
class Change:
    track: int  # an index into `Machine.tracks`
    column: str  # a key of `METRIC_OF`
    kind: Literal["step", "creep"]
    # Indices into `Machine.commits`: the last result before, the first after, and a creep's end.
    base: int
    commit: int
    end: int
    suspects: int | None  # commits in base..end, measured or not; None if not known
    before: float
    after: float
    worse: bool | None  # None when the unit does not tell
    cause: Literal["code", "environment"]
    note: str
    confirmed: bool  # False while only the latest result shows it, and that may be a spike
    open: bool  # the level has not come back since

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before > 0 and self.after >= 0 else None

    @property
    def is_regression(self) -> bool:
        return bool(self.worse) and self.open and self.confirmed and self.cause == "code"


@dataclass(frozen=True, kw_only=True)
class Analysis:
    changes: list[Change]  # oldest first
    # By track and column: the ratio below which two single results cannot be told apart.
    resolution: list[dict[str, float]]


def analyse(machine: Machine) -> Analysis:
    on_branch = machine.on_branch
    every = {
        (index, column): Series(track, column, on_branch)
        for index, track in enumerate(machine.tracks)
        for column in (_FOLLOWED if track.benchmark.case else ("value",))
    }
    noises = estimate_noise(list(every.values()))

    changes = []
    resolution: list[dict[str, float]] = [{} for _ in machine.tracks]
    for ((track, column), series), (noise, jumps) in zip(every.items(), noises, strict=True):
        resolution[track][column] = math.exp(max(series.floor, 3 * math.sqrt(2) * noise))
        shifts = find_shifts(
            series.scaled, noise=noise, floor=series.floor, breaks=series.breaks(), jumps=jumps
        )
        for shift in shifts:
            change = _describe(shift, track, series, machine.commits, jumps)
            # Nothing will ever confirm a lone first result.
            if change.confirmed or shift.first == len(series.rows) - 1:
                changes.append(change)
    changes = sorted(_blame_machine(changes, machine), key=lambda change: change.end)
    return Analysis(changes=changes, resolution=resolution)


def _describe(
    shift: Shift, track: int, series: Series, revisions: list[Revision], jumps: set[int]
) -> Change:
    base, end = series.commit(shift.first - 1), series.commit(shift.last)
    gaps = [revision.unmeasured_before for revision in revisions[base + 1 : end + 1]]
    upgrade = ""
    if shift.kind == "step":
        upgrade = _difference(series.facts(shift.first - 1).setup, series.facts(shift.first).setup)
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
        suspects=None if None in gaps else len(gaps) + sum(filter(None, gaps)),
        before=series.unscaled(shift.before),
        after=series.unscaled(shift.after),
        worse=None if better is None else rose == (better == "lower"),
        cause="environment" if upgrade else "code",
        note=upgrade or _disturbance(shift, series),
        confirmed=_is_confirmed(shift, series, jumps),
        open=remaining >= series.floor,
    )


def _is_confirmed(shift: Shift, series: Series, jumps: set[int]) -> bool:
    """One result at either end of a series is believed only where spikes have no cause."""
    latest = len(series.rows) - 1
    ends = {0, latest} & {shift.first - 1, shift.first}
    if shift.kind == "creep" or not ends or not series.is_timed:
        return True
    rise = shift.after - shift.before
    may_be_the_card = 0 < math.expm1(rise) < POWER_CAP_COST and _disturbance(shift, series)
    if shift.first == latest and may_be_the_card:
        return False
    is_large = abs(rise) >= 2 * series.floor
    return shift.first in jumps or (is_large and all(series.precise[end] for end in ends))


def _disturbance(shift: Shift, series: Series) -> str:
    """What may have held up the slower side of a step, and did not the faster."""
    if shift.kind == "creep" or not series.is_timed:
        return ""
    fast, slow = series.facts(shift.first - 1), series.facts(shift.first)
    if shift.after < shift.before:
        fast, slow = slow, fast
    only_slow = [each for each in slow.disturbances if each not in fast.disturbances]
    return f"the slower result is marked: {', '.join(only_slow)}" if only_slow else ""


def _difference(old: Setup, new: Setup) -> str:
    before, after = dict(old), dict(new)
    return ", ".join(
        f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    )


def _blame_machine(changes: list[Change], machine: Machine) -> Iterator[Change]:
    """The peers are the control: what moves them, or moves with them, is not the code."""

    def occasion(change: Change) -> object:
        benchmark = machine.tracks[change.track].benchmark
        return benchmark.case and benchmark.case.problem, change.column, change.commit

    def is_control(change: Change) -> bool:
        return is_peer(machine.tracks[change.track])

    controls = {
        occasion(change): change.ratio
        for change in changes
        if is_control(change) and change.cause == "code"
    }
    for change in changes:
        control, note = controls.get(occasion(change)), ""
        if is_control(change):
            note = "a peer, which no commit changes"
        elif control and change.ratio:
            floor = floor_of(machine.tracks[change.track].benchmark, change.column)
            if abs(math.log(change.ratio / control)) < min(floor, abs(math.log(control))):
                note = "a peer moved with it"
        blamed = note and change.cause == "code"
        yield replace(change, cause="environment", note=note) if blamed else change
