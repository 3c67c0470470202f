"""The figures that the page can show: the harness's metrics, the rates that follow, and units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from attnbench.history.changes import Change
from attnbench.history.model import METRIC_OF, Facts, Floats, Track
from attnbench.history.words import size_of, words_of
from attnbench.text import units


@dataclass(frozen=True)
class Rate:
    name: str
    label: str
    unit: str
    words: tuple[str, str]
    work: Callable[[Facts], int | None]  # what is divided by the time
    show: Callable[[float], str]


RATES = (
    Rate(
        "bandwidth", "Bandwidth", "bytes/s", ("lower", "higher"), lambda f: f.bytes, units.bandwidth
    ),
    Rate("flops", "Throughput", "FLOP/s", ("slower", "faster"), lambda f: f.flops, units.flop_rate),
)


def describe_metrics() -> list[dict[str, Any]]:
    """`column` names the series whose change points and noise apply."""
    own = [
        {key: getattr(metric, key) for key in ("name", "label", "unit", "words", "followed")}
        | {"column": column, "better": "lower"}
        for column, metric in METRIC_OF.items()
    ]
    rates = [
        {key: getattr(rate, key) for key in ("name", "label", "unit", "words")}
        | {"followed": True, "column": "value", "better": "higher"}
        for rate in RATES
    ]
    return sorted(own + rates, key=lambda metric: not metric["followed"])


def describe_units() -> dict[str, list[tuple[float, str]]]:
    """Each unit's multiples, as the terminal prints them: seconds has (0.001, "ms")."""
    shows: dict[str, Callable[[float], str]] = {
        **{each.unit: partial(units.in_unit, unit=each.unit) for each in METRIC_OF.values()},
        **{rate.unit: rate.show for rate in RATES},
        "FLOP": lambda count: units.flop_rate(count).removesuffix("/s"),
    }
    scales = [float(f"1e{power}") for power in range(-9, 13, 3)]
    ladders = {
        unit: [(scale, text[2:]) for scale in scales if (text := show(scale)).startswith("1 ")]
        for unit, show in shows.items()
    }
    return {unit: ladder for unit, ladder in ladders.items() if len(ladder) > 1}


def figures_of(track: Track, rows: slice) -> dict[str, Floats]:
    """By the metric's name, with `low` and `high` for the quartiles of the time."""
    found = {metric.name: track.column(column)[rows] for column, metric in METRIC_OF.items()}
    found |= {name: track.column(name)[rows] for name in ("low", "high")}
    for rate in RATES:
        work = np.array(list(map(rate.work, track.facts[rows])), dtype=float)
        found[rate.name] = work / np.where((found["time"] > 0) & (work > 0), found["time"], np.nan)
    return found


def readings_of(change: Change, track: Track) -> dict[str, dict[str, Any]]:
    """The change in each metric that it moves. A rate also moves with the work that is done."""
    words = words_of(track.benchmark, change.column)
    found = {METRIC_OF[change.column].name: (change.before, change.after, words)}
    for rate in RATES if change.column == "value" and change.ratio else ():
        old, new = (rate.work(track.facts[row]) for row in change.rows)
        if old and new:
            found[rate.name] = old / change.before, new / change.after, rate.words
    return {
        name: {"before": before, "after": after, "text": size_of(before, after, words)}
        for name, (before, after, words) in found.items()
    }
