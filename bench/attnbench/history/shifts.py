"""Where one series moved, how sure that is, and what it leaves in doubt of each result."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from attnbench.history.model import METRIC_OF, Floats
from attnbench.history.series import Noise, Series
from attnbench.verdict.doubts import find_doubts
from attnbench.verdict.jumps import LARGE, LONG
from attnbench.verdict.steps import Shift, find_shifts, levels_of, stands_out
from attnbench.verdict.unpaired import Figure, is_above, is_same, judge, with_doubt

_NOISY = 3  # floors: a case that could hide so large a change is too noisy to vouch for
_AFTER_A_LONE_FIRST = 4  # results that must agree before the first alone is believed
_MAY_BE_NOISE = "may be noise"


class Course(NamedTuple):
    shifts: list[tuple[Shift, str]]  # each with the doubt about it
    noise: float  # as a ratio: below it, two single results cannot be told apart
    is_noisy: bool  # so a change that matters could lie within it
    # These two are for all of the track's rows.
    steady: Floats  # the figures without their noise
    figures: Figure


def course_of(series: Series, noise: Noise) -> Course:
    scaled, is_followed = series.scaled, METRIC_OF[series.column].followed
    shifts = list(_shifts(series, noise)) if is_followed and len(scaled) > 1 else []
    levels = levels_of(scaled, [shift for shift, doubt in shifts if not doubt])
    # A few wild results suggest a noise far beyond any that was seen.
    width = min(noise.resolution, 2 * max(LARGE, float(np.ptp(scaled)) if len(scaled) else 0))
    if len(scaled) >= LONG and is_followed:  # spikes count too, if they are common
        strays = np.where(noise.exact, 0, scaled - levels)
        width = max(width, float(np.ptp(np.percentile(strays, [2.5, 97.5]))))
    width = max(width, noise.bar) if noise.exact.any() else width
    is_noisy = width > max(_NOISY * series.floor, 3 * series.usual_spread)

    values, rough = series.figures.value, series.rows[~noise.exact]
    steady, level = values.copy(), values.copy()
    steady[rough] = series.unscaled(levels_of(scaled, [shift for shift, _ in shifts]))[~noise.exact]
    is_exact = series.is_precise.copy()
    is_exact[rough] = False
    # A result that may be a spike reaches as far as its level, so no two of one level differ.
    # Where no level is known, as on another branch, it reaches as far as the noise.
    doubts = np.where(is_exact, noise.bar, width)
    if is_followed:
        level[rough], doubts[rough] = series.unscaled(levels)[~noise.exact], 0
    figures = with_doubt(series.figures, np.expm1(doubts))
    figures = figures._replace(
        near=np.where((is_noisy and is_followed) & ~is_exact, np.nan, figures.near),
        under=np.maximum(figures.under, values - level + figures.near),
        over=np.maximum(figures.over, level - values + figures.near),
    )
    return Course(shifts, math.exp(max(series.floor, width)), is_noisy, steady, figures)


def _shifts(series: Series, noise: Noise) -> Iterator[tuple[Shift, str]]:
    scaled, breaks, sign = series.scaled, series.breaks(), series.sign
    is_exact = bool(noise.exact.all())
    shifts = find_shifts(
        scaled,
        noise=noise.level,
        floor=series.floor,
        breaks=breaks,
        jumps=noise.jumps,
        only_jumps=is_exact and noise.bar <= series.floor,
    )
    if is_exact:
        shifts = sorted([*shifts, *_drifts(noise, shifts, breaks)], key=lambda each: each.first)
    strays = scaled - levels_of(scaled, shifts)
    starts = [0, *(shift.first for shift in shifts), len(scaled)]
    for at, shift in enumerate(shifts):
        start, end = starts[at], starts[at + 2]
        if noise.exact[shift.first - 1] and noise.exact[shift.last]:
            yield from _between_exact(shift, shifts[at + 1 :], end, series, noise)
            continue
        doubt, worsening = _doubt(shift, series, noise.jumps), sign * (shift.after - shift.before)
        if worsening >= LARGE:
            # A busy machine never speeds a call up, so one result as good as before undoes it.
            best = sign * float((sign * scaled[shift.last :]).min())
            shift = replace(shift, later=(*shift.later, best))
        if not doubt and len(scaled) >= LONG and shift.first not in noise.jumps:
            doubt = "" if stands_out(shift, strays, start, end) else _MAY_BE_NOISE
        # What may be noise is worth a word only while it may be a regression, or is the latest.
        lasts = min(sign * (level - shift.before) for level in shift.later) >= series.floor
        is_minor = abs(worsening) < LARGE and shift.first < len(scaled) - 1
        if not (doubt and is_minor and (worsening < 0 or (doubt == _MAY_BE_NOISE and not lasts))):
            yield shift, doubt
    if series.track.benchmark.better and not (is_exact and noise.bar <= series.floor):
        bars = np.maximum(series.bars, noise.resolution if noise.is_known else 0)
        for rise in find_doubts(sign * scaled, bars, known=shifts, breaks=breaks):
            before, after, *later = (sign * each for each in (rise.before, rise.after, *rise.later))
            yield replace(rise, before=before, after=after, later=tuple(later)), _MAY_BE_NOISE


def _drifts(noise: Noise, known: list[Shift], breaks: set[int]) -> Iterator[Shift]:
    """Stretches between changes whose ends differ, though too few results show when they moved."""
    ends = {0, len(noise.exact), *breaks, *(at for one in known for at in (one.first, one.last))}
    in_creep = {one.first for one in known if one.first < one.last}
    for start, end in pairwise(sorted(ends)):
        verdict = judge(noise.figures.at(start), noise.figures.at(end - 1))
        if start not in in_creep and verdict in ("lower", "higher"):
            yield Shift(kind="creep", first=start + 1, last=end - 1, before=0, after=0, later=())


def _between_exact(
    shift: Shift, later: list[Shift], end: int, series: Series, noise: Noise
) -> Iterator[tuple[Shift, str]]:
    """Two exact results speak for themselves, by the rule that `attnbench compare` has."""
    scaled, base = series.scaled, shift.first - 1
    before, after = noise.figures.at(base), noise.figures.at(slice(shift.last, end))
    if is_same(before, noise.figures.at(shift.last)):
        return
    rose = scaled[shift.last] > scaled[base]
    # If a doubt of its own hangs over the first result, any that follows may settle it.
    is_sure = (is_above(after, before) if rose else is_above(before, after)).any()
    rows = [shift.last, *(each.last for each in later), len(scaled) - 1]
    levels = [float(scaled[row]) for row in rows if noise.exact[row]]
    levels += [each.after for each in later if not noise.exact[each.last]]
    shift = replace(shift, before=float(scaled[base]), after=levels[0], later=tuple(levels))
    yield shift, "" if is_sure else _MAY_BE_NOISE


def _doubt(shift: Shift, series: Series, jumps: set[int]) -> str:
    """One result at either end of a series may be a spike whose other side is unseen."""
    latest = len(series.rows) - 1
    ends = {0, latest} & {shift.first - 1, shift.first}
    if shift.kind == "creep" or not ends or not series.is_timed or shift.first in jumps:
        return ""
    rise = shift.after - shift.before
    if abs(rise) >= 2 * series.floor and all(series.precise[end] for end in ends):
        return ""
    if shift.first == latest:
        return "one result so far"
    has_lasted = series.sign * rise > 0 and latest >= _AFTER_A_LONE_FIRST
    return "" if has_lasted else "one result before it"
