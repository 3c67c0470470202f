"""What a healthy card does to a time, as measured on an H100, and what goes beyond that."""

from attnbench.core.results import Conditions

POWER_CAP = "power cap"  # any large kernel meets it
POWER_CAP_COST = 0.15  # about the most that it then adds to a time
# Below this share of the clocks, the balance of compute and memory is another card's.
LOW_CLOCKS = 2 / 3
# Cards of low power, such as the L4, work at as little as 40% under the cap that they come with.
LOW_CLOCKS_AT_STOCK_CAP = 1 / 3


def power_cap_cost(conditions: Conditions) -> float:
    """The most that the cap added to a time, as a share: no more than the clock lost."""
    if POWER_CAP not in conditions.throttled:
        return 0.0
    if not (conditions.sm_mhz and conditions.max_sm_mhz):
        return POWER_CAP_COST
    return min(max(conditions.max_sm_mhz / conditions.sm_mhz - 1, 0), POWER_CAP_COST)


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
