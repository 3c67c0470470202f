"""Whether two figures differ, when they were not measured in turns.

Each figure has two ranges around it. They are the same if their narrow ranges meet, which span the
noise. They differ if their wide ranges, which also span every doubt, lie apart. Anything between is
inconclusive. All that is known of a result is in its own ranges, so that the dashboard can set any
two commits side by side.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from attnbench.core.results import FAULTS, Conditions, Measurement, Status
from attnbench.measure.gpu_noise import POWER_CAP, is_held_down, power_cap_cost
from attnbench.verdict.noise import time_noise

Verdict = Literal["same", "lower", "higher", "inconclusive"]
Number = Any  # a float, or an array with one for each result of a series


class Figure(NamedTuple):
    """The margins are in the value's unit. One that is NaN rules nothing in, and nothing out."""

    value: Number
    near: Number  # the narrow range, to either side
    under: Number  # the wide range
    over: Number
    pace: Number = 1.0  # how slow the machine was, beside the figure that it is compared with

    def at(self, index: Any) -> "Figure":
        return Figure(*(each[index] if np.ndim(each) else each for each in self))


def judge(before: Figure, after: Figure) -> Verdict:
    if is_same(before, after):
        return "same"
    if is_above(after, before):
        return "higher"
    return "lower" if is_above(before, after) else "inconclusive"


def is_same(one: Figure, other: Figure) -> Number:
    return abs(one.value - other.value) <= one.near + other.near


def is_above(one: Figure, other: Figure) -> Number:
    """As measured, and with the machine's share taken out: that share can only excuse."""
    least, most = one.value - one.under, other.value + other.over
    return (least > most) & (least / one.pace > most / other.pace)


def verdict_word(verdict: Verdict, words: tuple[str, str]) -> str:
    """`words` are a metric's, for a fall and a rise: "slower" and "more-memory" come of them."""
    return {"lower": words[0], "higher": words[1]}.get(verdict, verdict).replace(" ", "-")


def margin(value: Number, noise: Number) -> Number:
    """Two figures' margins just meet if the larger is 1 + `noise` times the smaller."""
    return abs(value) * (noise / (2 + noise))


def reading(value: Number, noise: float, slack: float = 0.0) -> Figure:
    """A figure that is read once, such as peak memory. A difference of `slack` never matters."""
    near = np.maximum(margin(value, noise), slack / 2)
    return Figure(value, near, near, near)


def quartiles(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median, and the ends of the middle half."""
    ordered = sorted(samples)
    middle, quarter = len(ordered) // 2, len(ordered) // 4
    return (ordered[middle] + ordered[~middle]) / 2, ordered[quarter], ordered[~quarter]


def time_figure(measurement: Measurement, more_noise: float = 0.0) -> Figure | None:
    """None if it has no time that means anything."""
    if not measurement.samples or measurement.timer == "interpreter":
        return None
    seconds, low, high = quartiles(measurement.samples)
    if disturbance(measurement.conditions):
        return Figure(seconds, math.nan, math.nan, math.nan)
    near = margin(seconds, time_noise(seconds, measurement.timer) + more_noise)
    least = min(low, (seconds - near) / (1 + power_cap_cost(measurement.conditions)))
    return Figure(seconds, near, seconds - least, max(near, high - seconds))


def with_doubt(figure: Figure, doubt: Number) -> Figure:
    """For figures that may be 1 + `doubt` times apart for no cause in the code."""
    wide = margin(figure.value, doubt)
    return figure._replace(under=np.maximum(figure.under, wide), over=np.maximum(figure.over, wide))


def disturbance(conditions: Conditions) -> str:
    """What may have changed a time by any amount."""
    if conditions.other_processes:
        return "another process was on the card"
    if conditions.throttled and (is_held_down(conditions) or conditions.throttled != (POWER_CAP,)):
        return f"throttled ({', '.join(conditions.throttled)})"
    return ""


def judge_statuses(before: Status | None, after: Status | None) -> str:
    """For a case that lacks a figure on either side. None is for one that was not run there."""
    if after is None:
        return "removed"
    if after == "ok":
        return "skipped" if before == "ok" else "new"
    if after in FAULTS:
        return "inconclusive" if before in FAULTS else "broken"
    return "broken" if before == "ok" else "skipped"
