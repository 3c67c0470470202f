"""How far apart two times must be to differ, when they were not measured in turns."""

import math

from attnbench.measure.gpu_noise import SUSTAINED_SPREAD, run_spread
from attnbench.measure.results import Measurement

# A GPU's noise is one of these, plus twice the usual spread for the duration. The first covers the
# widest gaps in tools/data/h100-same-code.json. The second is an allowance, and was not measured.
SAME_CARD, OTHER_CARD = 0.03, 0.05
# Runs on a CPU often differ by the first share. A shared one can be slower by the second for the
# whole of a run.
CPU_NOISE, CPU_MOOD = 0.3, 0.75


def noise(one: Measurement, other: Measurement, *, same_card: bool = True) -> float:
    """As a share: 0.02 for 2%."""
    if one.timer == "wall":
        return CPU_NOISE
    seconds = min(one.seconds or math.inf, other.seconds or math.inf)
    spread = run_spread(seconds)
    if one.timer == "loop":
        spread = max(spread, SUSTAINED_SPREAD)
    return (SAME_CARD if same_card else OTHER_CARD) + 2 * spread


def may_be_the_cpus_mood(slow: Measurement, fast: Measurement) -> bool:
    return slow.timer == "wall" and min(slow.samples) <= min(fast.samples) * (1 + CPU_MOOD)


def is_clearly_slower(slow: Measurement, fast: Measurement, share: float) -> bool:
    """By its median, and with the middle halves of the samples apart."""
    high, low = sorted(slow.samples), sorted(fast.samples)
    assert slow.seconds and fast.seconds
    return (
        slow.seconds > fast.seconds * (1 + share) and high[len(high) // 4] > low[~(len(low) // 4)]
    )
