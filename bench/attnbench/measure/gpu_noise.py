"""What a healthy card does to a time, as measured on an H100, and what goes beyond that."""

import math

from attnbench.measure.results import Conditions

# The usual spread of the log ratio between two processes that run the same code.
DEVICE_SPREADS = ((20e-6, 0.015), (150e-6, 0.004), (math.inf, 0.0012))  # (seconds below, spread)

POWER_CAP = "power cap"  # any large kernel meets it
POWER_CAP_COST = 0.15  # about the most that it then adds to a time
# Below this share of the clocks, the balance of compute and memory is another card's.
LOW_CLOCKS = 2 / 3


def device_spread(seconds: float) -> float:
    return next(spread for below, spread in DEVICE_SPREADS if seconds < below)


def is_held_down(conditions: Conditions) -> bool:
    if not (conditions.throttled and conditions.sm_mhz and conditions.max_sm_mhz):
        return False
    return conditions.sm_mhz < LOW_CLOCKS * conditions.max_sm_mhz
