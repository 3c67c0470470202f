"""What a healthy card does to a time, as measured on an H100, and what goes beyond that."""

import math

from attnbench.measure.results import Conditions

# The usual spread of the log ratio between two processes that run the same code, each as
# (seconds below, spread). A pair takes turns on the card, which steadies short kernels.
RUN_SPREADS = ((20e-6, 0.015), (150e-6, 0.004), (math.inf, 0.0012))
PAIR_SPREADS = ((12e-6, 0.015), *RUN_SPREADS[1:])
# At the power cap the clock follows the card's temperature. An allowance, not a measurement.
SUSTAINED_SPREAD = 0.01

POWER_CAP = "power cap"  # any large kernel meets it
POWER_CAP_COST = 0.15  # about the most that it then adds to a time
# Below this share of the clocks, the balance of compute and memory is another card's.
LOW_CLOCKS = 2 / 3
# Cards of low power, such as the L4, work at as little as 40% under the cap that they come with.
LOW_CLOCKS_AT_STOCK_CAP = 1 / 3


def run_spread(seconds: float) -> float:
    return next(spread for below, spread in RUN_SPREADS if seconds < below)


def pair_spread(seconds: float) -> float:
    return next(spread for below, spread in PAIR_SPREADS if seconds < below)


def is_too_slow(reading: Conditions, *, stock_power_limit: bool) -> bool:
    """Judges one reading. In a summary of several, the clock and the flags may not be of a time."""
    if not (reading.throttled and reading.sm_mhz and reading.max_sm_mhz):
        return False
    is_ordinary = stock_power_limit and reading.throttled == (POWER_CAP,)
    least = LOW_CLOCKS_AT_STOCK_CAP if is_ordinary else LOW_CLOCKS
    return reading.sm_mhz < least * reading.max_sm_mhz


def is_held_down(conditions: Conditions) -> bool:
    if conditions.held_down is None:  # an older result, which keeps the verdict that it had
        return is_too_slow(conditions, stock_power_limit=False)
    return conditions.held_down
