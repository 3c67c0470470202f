"""Where a noisy series changed level. Pure functions over arrays.

asv's solver cuts the series into level pieces. Around it, this adds a noise floor, drops lone
spikes, always tries a cut where the environment changed, and tells a slow creep from a step.
Series are logarithms, so a difference is a ratio and doubling is as large as halving.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from asv.step_detect import solve_potts_approx

from attnbench.verdict.jumps import LONG, Floats, reversals

# Standard errors that two levels must lie apart. Every position of every series gets a try, and
# timing noise has heavy tails, so this is well above the customary 2 or 3.
_CERTAINTY = 5.0
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error, over a mean's
_MEDIAN_REVERSAL = 0.70  # of Gaussian noise, in standard deviations
_NINE_IN_TEN = 1.645  # of its values lie within so many
_PRIOR_WEIGHT = 4  # in results


@dataclass(frozen=True, kw_only=True)
class Shift:
    """The level moved between results `first - 1` and `last`; a step has `first == last`."""

    kind: Literal["step", "creep"]
    first: int
    last: int
    before: float
    after: float
    later: tuple[float, ...]  # every level from `after` on


@dataclass(frozen=True)
class _Level:
    start: int
    end: int
    value: float

    def __len__(self) -> int:
        return self.end - self.start


class _Move(NamedTuple):
    old: _Level
    new: _Level
    is_abrupt: bool


def scatter(series: Floats) -> float | None:
    """The noise's standard deviation, from how far the series turns back on itself.

    Real changes seldom reverse at once, so this holds even if most commits changed the level.
    """
    sizes = reversals(series)
    # Of just two, the larger may be a commit that was reverted.
    usual = sizes.min() if len(sizes) == 2 else np.median(sizes) if len(sizes) > 2 else None
    return None if usual is None else float(usual) / _MEDIAN_REVERSAL


def noise_level(series: Floats, typical: float) -> float:
    """A short series says little of its own noise, so what is typical of its machine counts too."""
    own = scatter(series)
    if own is None:
        return typical
    blend = (len(series) * own**2 + _PRIOR_WEIGHT * typical**2) / (len(series) + _PRIOR_WEIGHT)
    return max(own, math.sqrt(blend))


def find_shifts(
    series: Floats,
    *,
    noise: float,
    floor: float,
    breaks: Collection[int] = (),
    jumps: Collection[int] = (),
    only_jumps: bool = False,
) -> list[Shift]:
    """Changes of at least `floor`.

    `breaks` are the first results of new environments, and `jumps` those known to start a level.
    With `only_jumps`, no other move is a step, though several may add up to a creep.
    """
    if len(series) < 2 or (np.ptp(series) < floor and not jumps):
        return []
    noise = max(noise, floor / 20)

    def cut_up(values: Floats) -> list[_Level]:
        return _merge_alike(values, _cut(values, noise, {*breaks, *jumps}), noise, floor, jumps)

    smooth = np.concatenate([_without_spikes(piece) for piece in np.split(series, sorted(jumps))])
    spikes = int((abs(series - smooth) > max(floor, _CERTAINTY * noise)).sum())
    series = smooth
    levels = cut_up(series)
    if (chance := _chance_run(spikes, levels)) > 1:
        series = _without_brief_levels(series, levels, chance, jumps)
        levels = cut_up(series)

    shifts: list[Shift] = []
    drift: list[_Move] = []
    for index, (old, new) in enumerate(pairwise(levels)):
        at_break = new.start in breaks
        around = np.diff([level.value for level in levels[max(index - 1, 0) : index + 3]])
        in_trend = int((around * (new.value - old.value) > 0).sum()) > 1
        is_abrupt = new.start in jumps or _is_abrupt(series, old, new, noise, in_trend)
        is_step = abs(new.value - old.value) >= floor and (at_break or is_abrupt)
        if new.start in jumps or (is_step and not only_jumps):
            shifts += _creep(drift, levels, floor)
            drift = []
            shifts.append(
                Shift(
                    kind="step",
                    first=new.start,
                    last=new.start,
                    before=old.value,
                    after=new.value,
                    later=tuple(level.value for level in levels[index + 1 :]),
                )
            )
        elif not at_break:
            drift.append(_Move(old, new, is_abrupt))
    return [*shifts, *_creep(drift, levels, floor)]


def levels_of(series: Floats, shifts: Sequence[Shift]) -> Floats:
    """For each result, the median of those between the same shifts. In a creep, a slope."""
    levels = series.copy()
    edges = {0, len(series), *(at for shift in shifts for at in (shift.first, shift.last))}
    for start, end in pairwise(sorted(edges)):
        levels[start:end] = np.median(series[start:end])
    for shift in shifts:
        ends = levels[shift.first - 1], levels[shift.last]
        levels[shift.first - 1 : shift.last + 1] = np.linspace(*ends, shift.last - shift.first + 2)
    return levels


def stands_out(shift: Shift, strays: Floats, start: int, end: int) -> bool:
    """Whether it is clear of the tails of the noise too, which the search for shifts looks past.

    `strays` are the results less their levels. The two levels of the shift span start..end.
    """
    noise = float(np.percentile(abs(strays), 90)) / _NINE_IN_TEN
    error = noise * math.sqrt(1 / max(shift.first - start, 1) + 1 / max(end - shift.last, 1))
    return abs(shift.after - shift.before) >= _CERTAINTY * error


def _without_spikes(series: Floats) -> Floats:
    if len(series) < 3:
        return series
    middle = series.copy()
    middle[1:-1] = np.median([series[:-2], series[1:-1], series[2:]], axis=0)
    height = abs(series - middle)
    # A spike makes its neighbours look like spikes too. It is the one whose own neighbours agree.
    disagreement = np.pad(abs(series[2:] - series[:-2]), 1)
    score = np.pad(height**2 / (height + disagreement + 1e-12), 1)
    is_spike = (score[1:-1] >= score[:-2]) & (score[1:-1] >= score[2:])
    return np.where(is_spike, middle, series)


def _chance_run(spikes: int, levels: list[_Level]) -> int:
    """The most spikes in a row that chance alone gives one such series in ten."""
    results = levels[-1].end
    spikes += sum(
        len(level) == 2 and (level.value - old.value) * (new.value - level.value) < 0
        for old, level, new in zip(levels, levels[1:], levels[2:], strict=False)
    )
    if spikes < 2 or results < LONG:
        return 1
    return int(math.log(10 * results, results / (spikes - 1)))


def _without_brief_levels(
    series: Floats, levels: list[_Level], longest: int, jumps: Collection[int]
) -> Floats:
    """Gives the results of brief levels to whichever lasting neighbour fits them better."""
    lasting = [
        one for one in levels if len(one) > longest or one.start in jumps or one.end in jumps
    ]
    if not lasting:
        return np.full_like(series, np.median(series))
    steady = series.copy()
    steady[: lasting[0].start] = lasting[0].value
    for old, new in pairwise(lasting):
        between = series[old.end : new.start]
        misfit = np.cumsum([0, *(abs(between - old.value) - abs(between - new.value))])
        split = old.end + int(misfit.argmin())
        steady[old.end : split], steady[split : new.start] = old.value, new.value
    # The latest level may be brief only because it is new: it stays if it is like nothing before.
    latest, earlier = levels[-1], series[: lasting[-1].end]
    is_new = not earlier.min() <= latest.value <= earlier.max()
    steady[lasting[-1].end : latest.start if is_new else None] = lasting[-1].value
    return steady


def _cut(series: Floats, noise: float, breaks: Collection[int]) -> list[int]:
    penalty = noise * max(2.0, math.log(len(series)))
    edges = [0]
    for start, end in pairwise([0, *sorted(breaks), len(series)]):
        piece = series[start:end].tolist()
        ends, _, _ = solve_potts_approx(piece, [1.0] * len(piece), gamma=penalty)
        edges += [start + each for each in ends]
    return edges


def _merge_alike(
    series: Floats, edges: list[int], noise: float, floor: float, jumps: Collection[int]
) -> list[_Level]:
    """Joins the neighbours that are hardest to tell apart, until all that are left differ."""

    def level(start: int, end: int) -> _Level:
        return _Level(start, end, float(np.median(series[start:end])))

    def distinctness(old: _Level, new: _Level) -> float:
        if new.start in jumps:
            return math.inf
        error = _MEDIAN_ERROR * noise * math.sqrt(1 / len(old) + 1 / len(new))
        # One result alone at either end may be a spike whose other side is unseen.
        alone = old.end == 1 or new.start == len(series) - 1
        return abs(new.value - old.value) / max(_CERTAINTY * error, floor if alone else 0)

    levels = [level(start, end) for start, end in pairwise(edges)]
    gaps = [distinctness(*pair) for pair in pairwise(levels)]
    while gaps and min(gaps) < 1:
        at = gaps.index(min(gaps))
        levels[at : at + 2] = [level(levels[at].start, levels[at + 1].end)]
        left = max(at - 1, 0)
        gaps[left : at + 2] = [distinctness(*pair) for pair in pairwise(levels[left : at + 2])]
    return levels


def _is_abrupt(series: Floats, old: _Level, new: _Level, noise: float, in_trend: bool) -> bool:
    """False if a slope describes the two levels as well as a step does."""
    jump = abs(series[new.start] - series[old.end - 1])
    if jump >= max(0.9 * abs(new.value - old.value), _CERTAINTY * noise):
        return True
    # Beside a long plateau, even the foot of a slope would look like a step.
    reach = min(len(old), len(new)) if in_trend else len(series)
    start = max(old.start, new.start - reach)
    values = series[start : min(new.end, new.start + reach)]
    position = np.arange(len(values))
    slope = np.polyval(np.polyfit(position, values, 1), position)
    step = np.where(start + position < new.start, old.value, new.value)
    # The cut was placed to suit a step, so among moves in one direction a step must win clearly.
    handicap = _CERTAINTY * noise if in_trend else 0
    return bool(abs(values - step).sum() + handicap <= abs(values - slope).sum())


def _creep(drift: list[_Move], levels: list[_Level], floor: float) -> Iterator[Shift]:
    """Small or gradual moves between two steps, if together they are large."""
    total = sum(move.new.value - move.old.value for move in drift)
    if abs(total) < floor:
        return
    oldest, newest = drift[0].old, drift[-1].new
    # A slope begins and ends somewhere inside the levels that it was cut into.
    first = oldest.end - (0 if drift[0].is_abrupt else len(oldest) // 2)
    last = newest.start + (0 if drift[-1].is_abrupt else len(newest) // 2)
    yield Shift(
        kind="creep",
        first=first,
        last=last,
        before=newest.value - total,
        after=newest.value,
        later=tuple(level.value for level in levels if level.start >= newest.start),
    )
