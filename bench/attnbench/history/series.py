"""A track's figures in the form that steps are sought in, and how noisy they are."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attnbench.core.grouping import grouped
from attnbench.history.model import METRIC_OF, Facts, Floats, Track
from attnbench.measure.gpu_noise import POWER_CAP
from attnbench.text.units import significant
from attnbench.verdict.jumps import LONG, bar_for_jumps, is_restless, large_jumps, repeatability
from attnbench.verdict.noise import (
    ASV_NOISE,
    CPU_HISTORY_NOISE,
    metric_noise,
    run_spread,
    time_noise,
)
from attnbench.verdict.steps import noise_level, scatter
from attnbench.verdict.unpaired import Figure, is_same, reading, with_doubt

# On a CPU, a stall that doubles a shorter call is lost in a longer one.
_SHORT_CPU_CALL = 1e-3


class Series:
    """The figures of one track's column on the branch, scaled so that differences are relative."""

    def __init__(self, track: Track, column: str, on_branch: int) -> None:
        every, metric, case = track.column(column), METRIC_OF[column], track.benchmark.case
        self.track, self.column, self.is_timed = track, column, metric.timed
        self.rows: NDArray[np.int64] = np.flatnonzero(
            np.isfinite(every) & (track.commits < on_branch)
        )
        values = every[self.rows]
        # A `track_` benchmark may be zero or negative, and then has no logarithm.
        self._unit = None if (values > 0).all() else float(abs(values).mean()) or 1.0
        self.scaled: Floats = values / self._unit if self._unit else np.log(values)
        self.sign = -1 if track.benchmark.better == "higher" else 1  # times a rise, makes it worse
        self.widths = self._sample_widths()

        device = case.device if case and column == "value" and len(values) else None
        seconds = float(np.median(values)) if device else 0.0
        if device == "cuda":
            least = time_noise(seconds, self.facts(-1).timer)
        elif column == "value":
            least = CPU_HISTORY_NOISE if case else ASV_NOISE
        else:
            least = metric_noise(metric)
        self.floor = math.log1p(least)  # the smallest change that is reported
        self.usual_spread = run_spread(seconds) if device == "cuda" else 0.0
        is_short = device == "cpu" and seconds < _SHORT_CPU_CALL
        # Series of one kind on one machine are about equally noisy.
        self.kind = column, track.benchmark.unit, self.floor, self.usual_spread, is_short

        # These two are for all of the track's rows. Two precise results are enough for a verdict.
        self.is_precise = np.full(len(every), not self.is_timed)
        self.figures = reading(every, least, metric.limit.slack)
        if column == "value":
            self.is_precise[:] = list(map(_is_precise, track.facts))
            near, low, high = self.figures.near, track.column("low"), track.column("high")
            rough = Figure(every, near, np.fmax(near, every - low), np.fmax(near, high - every))
            own = zip(track.times, rough, strict=True)
            self.figures = Figure(*(np.where(self.is_precise, *pair) for pair in own))
        self.precise = self.is_precise[self.rows]

    def _sample_widths(self) -> Floats:
        """How wide the middle half of each result's samples is."""
        if self.column != "value" or self._unit:
            return np.zeros(len(self.rows))
        low, high = (self.track.column(name)[self.rows] for name in ("low", "high"))
        widths: Floats = np.log(np.divide(high, low, out=np.ones_like(low), where=low > 0))
        return np.nan_to_num(widths)

    @property
    def bars(self) -> Floats:
        """For each move: the floor, or what it takes to part the two results' samples."""
        apart = np.where(self.precise, 0, self.widths / 2)
        bars: Floats = np.maximum(self.floor, apart[:-1] + apart[1:])
        return bars

    def unscaled(self, levels: Floats) -> Floats:
        return levels * self._unit if self._unit else np.exp(levels)

    def figure_at(self, level: float) -> float:
        return significant(float(self.unscaled(np.array(level))), 9)

    def facts(self, index: int) -> Facts:
        return self.track.facts[int(self.rows[index])]

    def commit(self, index: int) -> int:
        return int(self.track.commits[self.rows[index]])

    def breaks(self) -> set[int]:
        setups = [self.track.facts[row].setup for row in self.rows.tolist()]
        return {index for index in range(1, len(setups)) if setups[index] != setups[index - 1]}

    def precise_moves(self) -> Floats:
        moves: Floats = np.diff(self.scaled[self.precise])
        return moves


def _is_precise(facts: Facts) -> bool:
    is_undisturbed = all(each == POWER_CAP for each in facts.disturbances)
    return facts.timer in ("cupti", "loop") and is_undisturbed and not facts.is_held_down


class Noise(NamedTuple):
    level: float  # a standard deviation
    is_known: bool  # False if much of it may be real changes, or other cases' noise
    jumps: set[int]  # the results that surely start a new level
    exact: NDArray[np.bool_]  # the precise results, unless the series has shown that they are not
    figures: Figure  # of the series' results, with the doubt that this machine has earned
    bar: float  # that doubt: two exact results may lie this far apart, as a log

    @property
    def resolution(self) -> float:
        """How far apart two results of one code may lie."""
        return 3 * math.sqrt(2) * self.level


def estimate_noise(every: Sequence[Series]) -> list[Noise]:
    """Each series' own, with the help of those of its kind."""
    noises = {}
    for alike in grouped(every, lambda series: series.kind).values():
        floor = alike[0].floor
        scatters = [own for series in alike if (own := scatter(series.scaled)) is not None]
        typical = median_low(scatters) if scatters else floor / 4
        seen = repeatability(
            [series.precise_moves() for series in alike if series.track.is_peer],
            [series.precise_moves() for series in alike if not series.track.is_peer],
            floor,
        )
        for series in alike:
            noises[series] = _noise(series, typical, series.usual_spread if seen is None else seen)
    return [noises[series] for series in every]


def _noise(series: Series, typical: float, spread: float) -> Noise:
    """`spread` is that of a difference between two precise results."""
    is_long, is_precise = len(series.rows) >= LONG, bool(series.precise.all())
    large = set() if is_precise else large_jumps(series.sign * series.scaled, series.bars)
    if METRIC_OF[series.column].followed:  # so one noisy case must not deafen its neighbours
        level = noise_level(_without(large, series.scaled), min(typical, series.floor))
    else:  # a host's noise is the machine's, and a few results say little of it
        level = noise_level(series.scaled, typical) if is_long else typical
    if is_long:
        spread = max(spread, level * math.sqrt(2))
    elif is_precise:
        level = spread / math.sqrt(2)  # its own scatter may be all real changes
    else:  # a few results may agree by chance
        level = max(
            level * (1 + 2 / max(len(series.rows), 2)),
            float(np.median(series.widths)) / 2,
            series.floor / 4,
        )
    bar, moves = min(bar_for_jumps(spread, is_long), 1.0), np.diff(series.scaled)
    figures = with_doubt(series.figures.at(series.rows), math.expm1(bar))
    sure = ~is_same(figures.at(slice(-1)), figures.at(slice(1, None))) & (abs(moves) >= bar)
    sure &= series.precise[:-1] & series.precise[1:]
    is_steady = not is_restless(moves, sure, max(bar, series.floor))
    jumps = large | set((np.flatnonzero(sure & is_steady) + 1).tolist())
    return Noise(level, is_long or is_precise, jumps, series.precise & is_steady, figures, bar)


def _without(jumps: set[int], values: Floats) -> Floats:
    """The series with only its other moves."""
    moves = np.diff(values, prepend=0)
    return np.delete(moves, sorted(jumps)).cumsum()
