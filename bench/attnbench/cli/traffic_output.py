"""What `attnbench traffic` prints: the counters beside the model."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from attnbench.cli.output import out, print_json
from attnbench.core.results import Cost
from attnbench.measure.environment import probe_environment
from attnbench.measure.ncu import Counts
from attnbench.operators import operator_of
from attnbench.text import units
from attnbench.text.columns import aligned
from attnbench.text.wording import change, printable
from attnbench.traffic.survey import Traffic

HEADINGS = ("case", "time", "HBM", "model", "miss", "bandwidth", "L2", "requested")
LEGEND = (
    "HBM and L2 are counted; model and requested are modelled; miss is model / HBM - 1.",
    "≥ marks inputs plus outputs, for a kernel with no model; ~ marks a modelled bandwidth.",
)


def print_traffic(found: Sequence[Traffic], commit: str | None, *, as_json: bool) -> None:
    if as_json:
        cases = [_as_json(traffic) for traffic in found]
        print_json({"commit": commit, "environment": asdict(probe_environment()), "cases": cases})
    elif found:
        table = aligned([HEADINGS, *map(_as_row, found)], right=range(1, len(HEADINGS)))
        out.print(*table, "", *LEGEND, sep="\n", soft_wrap=True)


def _cost(traffic: Traffic) -> Cost | None:
    case, algorithm = traffic.job.case, traffic.job.implementation.algorithm
    return operator_of(case).model_cost(case, algorithm, traffic.measurement.tiles)


def _as_row(traffic: Traffic) -> tuple[str, ...]:
    name, measurement = printable(traffic.job.name), traffic.measurement
    if measurement.status != "ok":
        return name, printable(f"{measurement.status}: {measurement.reason}")
    counts, cost, modelled = traffic.counts, _cost(traffic), traffic.modelled.bytes
    comparable = cost and counts and counts.hbm_bytes
    return (
        name,
        units.seconds(measurement.seconds),
        units.size(counts.hbm_bytes if counts else None),
        ("" if cost else "≥ ") + units.size(modelled),
        change(modelled / comparable) if comparable else units.MISSING,
        ("" if counts else "~ ") + units.bandwidth(traffic.result.bytes_per_second),
        units.size(counts.l2_bytes if counts else None),
        units.size(cost.requested_bytes if cost else None),
    )


def _as_json(traffic: Traffic) -> dict[str, Any]:
    result, cost = traffic.result, _cost(traffic)
    uncounted = dict.fromkeys(field.name for field in fields(Counts))
    return {
        "sweep": result.sweep,
        "id": result.case.id,
        **{key: getattr(result, key) for key in ("status", "reason", "seconds", "peak_bytes")},
        **{key: getattr(result, key) for key in ("flops", "bytes", "bytes_source")},
        "bytes_per_second": result.bytes_per_second,
        **(asdict(traffic.counts) if traffic.counts else uncounted),
        "model": asdict(cost) if cost else None,
    }
