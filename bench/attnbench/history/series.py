"""A track's figures in the form that steps are sought in, and how noisy they are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attnbench.history.jumps import LONG, repeatability, sure_jumps
from attnbench.history.model import METRIC_OF, Benchmark, Facts, Floats, Track
from attnbench.history.steps import noise_level, scatter
from attnbench.measure.gpu_noise import POWER_CAP, run_spread
from attnbench.sweep.model import DEFAULT_THRESHOLDS
from attnbench.units import significant

_ASV_FLOOR = 0.05  # asv's own default
# On a CPU, a stall that doubles a shorter call is lost in a longer one.
_SHORT_CPU_CALL = 1e-3


def is_peer(track: Track) -> bool:
    return next((facts.is_peer for facts in reversed(track.facts) if facts.status == "ok"), False)


def floor_of(benchmark: Benchmark, column: str) -> float:
    """The smallest change that is reported."""
    if not benchmark.case:
        return math.log1p(_ASV_FLOOR)
    return math.log1p(METRIC_OF[column].floor or DEFAULT_THRESHOLDS[benchmark.case.device])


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
        self.is_peer = is_peer(track)
        self.floor = floor_of(track.benchmark, column)
        self.precise = np.array(
            [not self.is_timed or _is_precise(track.facts[row]) for row in self.rows.tolist()],
            dtype=bool,
        )
        case = track.benchmark.case
        device = case.device if case and column == "value" and len(values) else None
        seconds = float(np.median(values)) if device else 0.0
        self.usual_spread = run_spread(seconds) if device == "cuda" else 0.0
        is_short = device == "cpu" and seconds < _SHORT_CPU_CALL
        # Series of one kind on one machine are about equally noisy.
        self.kind = column, track.benchmark.unit, self.floor, self.usual_spread, is_short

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
    jumps: set[int]  # the results that surely start a new level


def estimate_noise(every: Sequence[Series]) -> list[Noise]:
    """Each series' own, with the help of those of its kind."""
    kinds = defaultdict(list)
    for series in every:
        kinds[series.kind].append(series)
    noises = {}
    for alike in kinds.values():
        floor = alike[0].floor
        scatters = [own for series in alike if (own := scatter(series.scaled)) is not None]
        typical = float(np.median(scatters)) if scatters else floor / 4
        seen = repeatability(
            [series.precise_moves() for series in alike if series.is_peer],
            [series.precise_moves() for series in alike if not series.is_peer],
            floor,
        )
        for series in alike:
            noises[series] = _noise(series, typical, series.usual_spread if seen is None else seen)
    return [noises[series] for series in every]


def _noise(series: Series, typical: float, spread: float) -> Noise:
    """`spread` is that of a difference between two precise results."""
    level = noise_level(series.scaled, typical)
    if len(series.rows) >= LONG:
        spread = max(spread, level * math.sqrt(2))
    elif series.precise.all():
        level = spread / math.sqrt(2)  # its own scatter may be all real changes
    return Noise(level, sure_jumps(series.scaled, series.precise, spread, series.floor))
