"""A case as `plan --json` and `run --json` give it. These keys are public."""

from dataclasses import asdict
from typing import Any

from attnbench.cli.comparison import Comparison
from attnbench.workload.case import Case
from attnbench.workload.counts import useful_flops


def planned_case(sweep: str, case: Case) -> dict[str, Any]:
    fields = {name.rstrip("_"): value for name, value in vars(case).items()}
    return {
        "sweep": sweep,
        "id": case.id,
        **fields,
        "knobs": dict(case.knobs),
        "flops": useful_flops(case),
    }


def measured_case(row: Comparison) -> dict[str, Any]:
    outcome = row.outcome
    return {
        **planned_case(outcome.sweep, outcome.case),
        "seconds": outcome.measurement.seconds,
        **asdict(outcome.measurement),
        "bytes": outcome.bytes,
        "bytes_source": outcome.bytes_source,
        "bytes_per_second": outcome.bytes_per_second,
        "flops_per_second": outcome.flops_per_second,
        "bytes_share": row.bytes_share,
        "flops_share": row.flops_share,
        "speedup": row.speedup,
        "baseline": row.baseline and row.baseline.case.impl,
    }
