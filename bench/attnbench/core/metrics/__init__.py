"""What is measured of a case. A new metric is a file here and a name below.

Records, `--json`, the gate, the history and the dashboard all follow from this list.
"""

from collections.abc import Mapping
from importlib import import_module

from attnbench.core.metrics.base import Metric

__all__ = ["BEYOND_A_LIMIT", "METRICS", "RED", "UNREPEATABLE", "Metric"]

_MODULES = ("time", "memory", "host", "error", "prepare", "launches", "energy")

METRICS: Mapping[str, Metric] = {
    metric.name: metric
    for module in _MODULES
    for metric in import_module(f"{__name__}.{module}").METRICS
}
# Each metric names the verdict beyond its limit. They rank together, by how much the metric grew.
BEYOND_A_LIMIT = tuple(dict.fromkeys(filter(None, (each.limit.red for each in METRICS.values()))))
UNREPEATABLE = "unrepeatable"
RED = frozenset({"broken", UNREPEATABLE, *BEYOND_A_LIMIT})
