"""A case as `plan --json` and `run --json` give it. These keys are public."""

from dataclasses import asdict
from typing import Any

from attnbench.cli.comparison import Comparison
from attnbench.metrics import METRICS
from attnbench.workload.case import Case
from attnbench.workload.counts import needs_counting


def planned_case(sweep: str, case: Case, flops: int | None) -> dict[str, Any]:
    return {"sweep": sweep, "id": case.id, **case.axes, "knobs": dict(case.knobs), "flops": flops}


def measured_case(row: Comparison) -> dict[str, Any]:
    outcome, measurement = row.outcome, row.outcome.measurement
    fields = asdict(measurement)
    del fields["figures"], fields["seen"]
    for metric in METRICS.values():
        fields |= metric.json_keys(measurement)
    is_counted = measurement.seen or not needs_counting(outcome.case)
    return {
        **planned_case(outcome.sweep, outcome.case, outcome.flops if is_counted else None),
        "seconds": measurement.seconds,
        **fields,
        "bytes": outcome.bytes,
        "bytes_source": outcome.bytes_source,
        "bytes_per_second": outcome.bytes_per_second,
        "flops_per_second": outcome.flops_per_second,
        "bytes_share": row.bytes_share,
        "flops_share": row.flops_share,
        "speedup": row.speedup,
        "baseline": row.baseline and row.baseline.case.impl,
    }
