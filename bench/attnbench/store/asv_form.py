"""What a sweep is to asv: a benchmark for each metric, with the case's id as its one parameter.

asv takes every rise for a regression, so it is given seconds and bytes, and never a rate.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

from attnbench.core import metrics
from attnbench.core.digest import digest
from attnbench.core.metrics import Metric as Metric
from attnbench.core.metrics.base import AsvForm
from attnbench.core.results import FAULTS, Measurement

# Left to itself, asv hashes a benchmark's source, and drops its history when that is edited.
VERSION = "attnbench-1"


METRICS = tuple(metric for metric in metrics.METRICS.values() if metric.asv)


def asv_value(metric: Metric, measurement: Measurement | None) -> list[float] | float | None:
    """The samples, if any. To asv, NaN is a skip and None a failure."""
    if measurement is None:
        return math.nan
    return None if measurement.status in FAULTS else metric.values(measurement) or math.nan


def benchmark_name(sweep: str, metric: Metric) -> str:
    # asv splits names at dots, and puts them in paths and pages as they are.
    safe = re.sub(r"[^\w\- ]", "_", sweep)
    return f"{safe if safe == sweep else f'{safe}_{digest(sweep)}'}.{_form(metric).function}"


def _form(metric: Metric) -> AsvForm:
    assert metric.asv
    return metric.asv


def describe(sweep: str, metric: Metric, case_ids: Iterable[str]) -> dict[str, Any]:
    """The benchmark's entry in benchmarks.json."""
    name = benchmark_name(sweep, metric)
    return {
        "name": name,
        "pretty_name": f"{name.rpartition('.')[0]}: {metric.title}",
        "code": "",
        "version": VERSION,
        "type": _form(metric).type,
        "unit": metric.unit,
        "param_names": ["case"],
        "params": [[repr(case_id) for case_id in case_ids]],
    }
