"""A track's figures in the form that steps are sought in, and how noisy they are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attnbench.history.jumps import LONG, large_jumps, repeatability, sure_jumps
from attnbench.history.model import METRIC_OF, Benchmark, Facts, Floats, Track
from attnbench.history.steps import noise_level, scatter
from attnbench.measure.gpu_noise import POWER_CAP, run_spread
from attnbench.sweep.model import DEFAULT_THRESHOLDS
from attnbench.units import significant

_ASV_FLOOR = 0.05  # asv's own default
# On a CPU, a stall that doubles a shorter call is lost in a longer one.
_SHORT_CPU_CALL = 1e-3


def floor_of(benchmark: Benchmark, column: str) -> float:
    """The smallest change that is reported."""
    if not benchmark.case:
        return math.log1p(_ASV_FLOOR)
    metric = METRIC_OF[column]
    return math.log1p(
        metric.floor or metric.limit.share or DEFAULT_THRESHOLDS[benchmark.case.device]
    )


class Series:
    """The figures of one track's column on the branch, scaled so that differences are relative."""

    def __init__(self, track: Track, column: str, on_branch: int) -> None:
        values = track.column(column)
        self.track, self.column, self.is_timed = track, column, METRIC_OF[column].timed
        self.rows: NDArray[np.int64] = np.flatnonzero(
            np.isfinite(values) & (track.commits < on_branch)
        )
        values = values[self.rows]
        # A `track_` benchmark may be zero or negative, and then has no logarithm.
        self._unit = None if (values > 0).all() else float(abs(values).mean()) or 1.0
        self.scaled: Floats = values / self._unit if self._unit else np.log(values)
        self.sign = -1 if track.benchmark.better == "higher" else 1  # times a rise, makes it worse
        self.widths = self._sample_widths()
        self.floor = floor_of(track.benchmark, column)
        self.precise = np.full(len(self.rows), not self.is_timed)
        if column == "value":
            self.precise[:] = [_is_precise(track.facts[row]) for row in self.rows.tolist()]
        case = track.benchmark.case
        device = case.device if case and column == "value" and len(values) else None
        seconds = float(np.median(values)) if device else 0.0
        self.usual_spread = run_spread(seconds) if device == "cuda" else 0.0
        is_short = device == "cpu" and seconds < _SHORT_CPU_CALL
        # Series of one kind on one machine are about equally noisy.
        self.kind = column, track.benchmark.unit, self.floor, self.usual_spread, is_short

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

    def unscaled(self, level: float) -> float:
        return significant(level * self._unit if self._unit else math.exp(level), 9)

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
    return facts.timer == "cupti" and all(each == POWER_CAP for each in facts.disturbances)


class Noise(NamedTuple):
    level: float  # a standard deviation
    is_known: bool  # False if much of it may be real changes, or other cases' noise
    jumps: set[int]  # the results that surely start a new level

    @property
    def resolution(self) -> float:
        """How far apart two results of one code may lie."""
        return 3 * math.sqrt(2) * self.level


def estimate_noise(every: Sequence[Series]) -> list[Noise]:
    """Each series' own, with the help of those of its kind."""
    kinds = defaultdict(list)
    for series in every:
        kinds[series.kind].append(series)
    noises = {}
    for alike in kinds.values():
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
    jumps = large | sure_jumps(series.scaled, series.precise, spread, series.floor)
    return Noise(level, is_long or is_precise, jumps)


def _without(jumps: set[int], values: Floats) -> Floats:
    """The series with only its other moves."""
    moves = np.diff(values, prepend=0)
    return np.delete(moves, sorted(jumps)).cumsum()
