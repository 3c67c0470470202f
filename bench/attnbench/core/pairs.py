"""Two sides that took turns, and what one pair of their processes says of a case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

SideName = Literal["base", "head"]
SIDES: tuple[SideName, SideName] = ("base", "head")
MAX_PAIRS = 32

MAD_TO_SPREAD = 1.4826  # for a normal distribution
MEDIAN_EFFICIENCY = 0.5  # a median makes use of about half of its data


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What one pair says of one case."""

    seconds: float  # the base's
    log_ratio: float
    scatter: float = 0.0  # the variance that its own rounds imply for `log_ratio`, at the least
    scatter_freedom: float = 0.0


def summarise_rounds(rounds: Sequence[tuple[float, float]]) -> Summary:
    """From each round's (base, head) time. Drift cancels within a round."""
    ratios = [math.log(head / base) for base, head in rounds]
    middle = median(ratios)
    spread = MAD_TO_SPREAD * median(abs(ratio - middle) for ratio in ratios)
    return Summary(
        seconds=median(base for base, _ in rounds),
        log_ratio=middle,
        scatter=spread**2 / len(rounds),
        scatter_freedom=(len(rounds) - 1) * MEDIAN_EFFICIENCY,
    )
