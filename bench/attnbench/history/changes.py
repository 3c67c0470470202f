"""A machine's change points, each with its direction, its cause and its range of commits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from attnbench.history.doubts import find_doubts
from attnbench.history.failures import Failure, find_failures
from attnbench.history.jumps import LARGE
from attnbench.history.model import METRIC_OF, Cause, Machine, setup_difference
from attnbench.history.series import Noise, Series, estimate_noise, floor_of
from attnbench.history.steps import Shift, find_shifts
from attnbench.measure.gpu_noise import POWER_CAP_COST

_NOISY = 3  # floors: a case that could hide so large a change is too noisy to vouch for
_AFTER_A_LONE_FIRST = 4  # results that must agree before the first alone is believed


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
    worse: bool | None  # None when the unit does not tell
    cause: Cause
    note: str
    doubt: str  # why it may be noise, if it may
    may_be_the_commit: bool  # it came with a new environment and a new commit, and may be either's
    open: bool  # the level has not come back since, and the case is still measured
    holds: bool  # it has not even come half of the way back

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


@dataclass(frozen=True)
class Resolution:
    ratio: float  # below it, two single results of the series cannot be told apart
    floor: float  # the smallest ratio that matters
    is_noisy: bool  # so a change that matters could lie within it


@dataclass(frozen=True, kw_only=True)
class Analysis:
    changes: list[Change]  # oldest first
    failures: list[Failure]
    resolution: list[dict[str, Resolution]]  # by track and column


def analyse(machine: Machine) -> Analysis:
    every = {
        (index, column): Series(track, column, machine.on_branch)
        for index, track in enumerate(machine.tracks)
        for column in (METRIC_OF if track.benchmark.case else ("value",))
    }
    noises = estimate_noise(list(every.values()))

    changes: list[Change] = []
    resolution: list[dict[str, Resolution]] = [{} for _ in machine.tracks]
    for ((track, column), series), noise in zip(every.items(), noises, strict=True):
        # A few wild results suggest a noise far beyond any that was seen.
        most = 2 * max(LARGE, float(np.ptp(series.scaled)) if len(series.rows) else 0)
        resolution[track][column] = Resolution(
            ratio=math.exp(max(series.floor, min(noise.resolution, most))),
            floor=math.exp(series.floor),
            is_noisy=noise.resolution > max(_NOISY * series.floor, 3 * series.usual_spread),
        )
        if METRIC_OF[column].followed and len(series.rows) > 1:
            changes += (_describe(*each, track, series, machine) for each in _shifts(series, noise))
    return Analysis(
        changes=sorted(_blame_machine(changes, machine), key=lambda change: change.end),
        failures=find_failures(machine),
        resolution=resolution,
    )


def _shifts(series: Series, noise: Noise) -> Iterator[tuple[Shift, str]]:
    """Each with the doubt about it."""
    breaks, sign = series.breaks(), series.sign
    shifts = find_shifts(
        series.scaled, noise=noise.level, floor=series.floor, breaks=breaks, jumps=noise.jumps
    )
    for shift in shifts:
        doubt, worsening = _doubt(shift, series, noise.jumps), sign * (shift.after - shift.before)
        if worsening >= LARGE and not series.precise.all():
            # A busy machine never speeds a call up, so one result as good as before undoes it.
            best = sign * float((sign * series.scaled[shift.last :]).min())
            shift = replace(shift, later=(*shift.later, best))
        was_a_slow_start = doubt and shift.first < len(series.rows) - 1 and -LARGE < worsening < 0
        if not was_a_slow_start:
            yield shift, doubt
    if series.track.benchmark.better:
        bars = np.maximum(series.bars, noise.resolution if noise.is_known else 0)
        for rise in find_doubts(sign * series.scaled, bars, known=shifts, breaks=breaks):
            before, after, *later = (sign * each for each in (rise.before, rise.after, *rise.later))
            yield replace(rise, before=before, after=after, later=tuple(later)), "may be noise"


def _describe(shift: Shift, doubt: str, track: int, series: Series, machine: Machine) -> Change:
    base, end = series.commit(shift.first - 1), series.commit(shift.last)
    upgrade = ""
    if shift.kind == "step":
        upgrade = setup_difference(
            series.facts(shift.first - 1).setup, series.facts(shift.first).setup
        )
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
        rows=(int(series.rows[shift.first - 1]), int(series.rows[shift.last])),
        suspects=machine.commits_between(base, end),
        before=series.unscaled(shift.before),
        after=series.unscaled(shift.after),
        worse=None if better is None else rose == (better == "lower"),
        cause="environment" if upgrade else "code",
        note=upgrade or _disturbance(shift, series),
        doubt=doubt,
        may_be_the_commit=bool(upgrade) and base != end and not series.track.is_peer,
        open=remaining >= series.floor and series.track.is_current,
        holds=2 * remaining > abs(shift.after - shift.before),
    )


def _doubt(shift: Shift, series: Series, jumps: set[int]) -> str:
    """One result at either end of a series is believed only where spikes have no cause."""
    latest = len(series.rows) - 1
    ends = {0, latest} & {shift.first - 1, shift.first}
    if shift.kind == "creep" or not ends or not series.is_timed:
        return ""
    rise = shift.after - shift.before
    may_be_the_card = 0 < math.expm1(rise) < POWER_CAP_COST and _disturbance(shift, series)
    is_large = abs(rise) >= 2 * series.floor
    is_sure = shift.first in jumps or (is_large and all(series.precise[end] for end in ends))
    if shift.first == latest:
        return "" if is_sure and not may_be_the_card else "one result so far"
    has_lasted = series.sign * rise > 0 and latest >= _AFTER_A_LONE_FIRST
    return "" if is_sure or has_lasted else "one result before it"


def _disturbance(shift: Shift, series: Series) -> str:
    """What may have held up the slower side of a step, and did not the faster."""
    if shift.kind == "creep" or not series.is_timed:
        return ""
    fast, slow = series.facts(shift.first - 1), series.facts(shift.first)
    if shift.after < shift.before:
        fast, slow = slow, fast
    only_slow = [each for each in slow.disturbances if each not in fast.disturbances]
    return f"the slower result is marked: {', '.join(only_slow)}" if only_slow else ""


def _blame_machine(changes: list[Change], machine: Machine) -> Iterator[Change]:
    """The peers are the control: what moves them, or moves with them, is not the code."""

    def occasion(change: Change) -> object:
        benchmark = machine.tracks[change.track].benchmark
        return benchmark.case and benchmark.case.problem, change.column, change.commit, change.cause

    controls = {occasion(each): each for each in changes if machine.tracks[each.track].is_peer}
    for change in changes:
        track, control = machine.tracks[change.track], controls.get(occasion(change))
        if track.is_peer and change.cause == "code":
            if change.confirmed:
                yield replace(change, cause="environment", note="a peer, which no commit changes")
        else:
            yield _beside(control, change, machine) if control else change


def _beside(control: Change, change: Change, machine: Machine) -> Change:
    """What is left of a change, given a peer's at the same commit."""
    track, peer = machine.tracks[change.track], machine.tracks[control.track]
    if not (change.ratio and control.ratio):
        return change
    outlasts = change.open and peer.is_current and not control.open
    if outlasts and change.holds and peer.facts[control.rows[1]].setup == peer.facts[-1].setup:
        return change  # the peer came back with no upgrade, so its move explains nothing
    ours, theirs = math.log(change.ratio), math.log(control.ratio)
    is_alike = abs(ours - theirs) < min(floor_of(track.benchmark, change.column), abs(theirs))
    if change.cause == "environment":
        return replace(change, may_be_the_commit=change.may_be_the_commit and not is_alike)
    if is_alike and outlasts:
        return replace(change, doubt="a peer moved too, but only the peer came back")
    if is_alike:
        return replace(change, cause="environment", note="a peer moved with it")
    if theirs / ours > 0.5 and track.facts[change.rows[1]].timer == "wall":
        # Other programs slow each call on a CPU by a different amount.
        return replace(change, doubt="a peer moved too, so the machine may have been busy")
    return change
