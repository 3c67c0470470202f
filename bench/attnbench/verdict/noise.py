"""How far two figures of the same code may lie apart. All are shares: 0.02 for 2%."""

import math

from attnbench.core.metrics import Metric
from attnbench.core.results import Timer

# The usual spread of the log ratio between two processes on an H100, each as (seconds below,
# spread). A pair takes turns on the card, which steadies short kernels.
_RUN_SPREADS = ((20e-6, 0.015), (150e-6, 0.004), (math.inf, 0.0012))
_PAIR_SPREADS = ((12e-6, 0.015), (30e-6, 0.004), (150e-6, 0.002), (math.inf, 0.0012))
# At the power cap the clock follows the card's temperature. An allowance, not a measurement.
SUSTAINED_SPREAD = 0.01

GPU_NOISE = 0.03  # with twice the spread, it covers tools/data/h100-same-code.json
OTHER_CARD = 0.02  # an allowance on top, between two machines
CPU_NOISE = 0.3
BUSY_CPU = 0.75  # a shared CPU can be this much slower for the whole of a run
# A history shows how noisy a case is, so on a CPU it can look for smaller changes than two runs.
CPU_HISTORY_NOISE = 0.1
ASV_NOISE = 0.05  # for a benchmark that is no case: asv's own default
_READING_NOISE = 0.02


def run_spread(seconds: float) -> float:
    return next(spread for below, spread in _RUN_SPREADS if seconds < below)


def pair_spread(seconds: float) -> float:
    return next(spread for below, spread in _PAIR_SPREADS if seconds < below)


def time_noise(seconds: float, timer: Timer | None) -> float:
    if timer == "wall":
        return CPU_NOISE
    return GPU_NOISE + 2 * max(run_spread(seconds), SUSTAINED_SPREAD if timer == "loop" else 0)


def metric_noise(metric: Metric) -> float:
    """Of any metric but the time."""
    return metric.floor or metric.limit.share or _READING_NOISE
