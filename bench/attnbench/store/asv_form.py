"""What a sweep is to asv: a benchmark for each metric, with the case's id as its one parameter.

asv takes every rise for a regression, so it is given seconds and bytes, and never a rate.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from attnbench.measure.results import FAULTS, Measurement
from attnbench.store.packing import digest

# Left to itself, asv hashes a benchmark's source, and drops its history when that is edited.
VERSION = "attnbench-1"


@dataclass(frozen=True, kw_only=True)
class Metric:
    function: str
    title: str
    type: str
    unit: str
    samples: Callable[[Measurement], Sequence[float]]

    def value(self, measurement: Measurement | None) -> list[float] | float | None:
        """The samples, if any. To asv, NaN is a skip and None a failure."""
        if measurement is None:
            return math.nan
        if measurement.status in FAULTS:
            return None
        return list(self.samples(measurement)) or math.nan


METRICS = (
    Metric(
        function="track_time",
        title="time",
        type="time",
        unit="seconds",
        samples=lambda found: () if found.timer == "interpreter" else found.samples,
    ),
    Metric(
        function="track_peak_memory",
        title="peak memory",
        type="memory",
        unit="bytes",
        samples=lambda found: () if found.peak_bytes is None else (found.peak_bytes,),
    ),
)


def benchmark_name(sweep: str, metric: Metric) -> str:
    # asv splits names at dots, and puts them in paths and pages as they are.
    safe = re.sub(r"[^\w\- ]", "_", sweep)
    return f"{safe if safe == sweep else f'{safe}_{digest(sweep)}'}.{metric.function}"


def describe(sweep: str, metric: Metric, case_ids: Iterable[str]) -> dict[str, Any]:
    """The benchmark's entry in benchmarks.json."""
    name = benchmark_name(sweep, metric)
    return {
        "name": name,
        "pretty_name": f"{name.rpartition('.')[0]}: {metric.title}",
        "code": "",
        "version": VERSION,
        "type": metric.type,
        "unit": metric.unit,
        "param_names": ["case"],
        "params": [[repr(case_id) for case_id in case_ids]],
    }
