"""A run as `run --json` gives it, and a case as `plan --json` does. These keys are public."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from attnbench.measure.outcome import BytesSource, Outcome
from attnbench.measure.results import Ceilings, Environment, Measurement, Status
from attnbench.metrics import METRICS
from attnbench.runs.baselines import Comparison, compare
from attnbench.workload.case import Case, Device, KnobValue, case_from_id
from attnbench.workload.counts import needs_counting
from attnbench.workload.features import FEATURES

FORMAT_VERSION = 1


class Measured(NamedTuple):
    outcome: Outcome
    card: int | None = None
    command: str | None = None  # that measures it again


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    complete: bool = True
    shard: str | None = None
    environment: Environment
    ceilings: Mapping[str, Ceilings]
    baselines: Mapping[str, str]  # by sweep, where one is named
    left_out: Sequence[str] = ()  # the ids of skipped cases whose implementation nobody named
    cases: Sequence[Measured]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare([each.outcome for each in self.cases], self.ceilings, self.baselines)


def planned_case(sweep: str, case: Case, flops: int | None) -> dict[str, Any]:
    return {
        "sweep": sweep,
        "id": case.id,
        **case.axes,
        "knobs": dict(case.knobs),
        "inputs_digest": case.inputs_digest or None,
        "flops": flops,
    }


def write_document(run: SavedRun) -> dict[str, Any]:
    document = {
        "version": FORMAT_VERSION,
        "complete": run.complete,
        "shard": run.shard,
        "environment": run.environment,
        "ceilings": run.ceilings,
        "baselines": run.baselines,
        "left_out": run.left_out,
        "cases": [
            _measured_case(row) | {"card": each.card, "command": each.command}
            for each, row in zip(run.cases, run.comparisons, strict=True)
        ],
    }
    return dict(TypeAdapter(Any).dump_python(document, mode="json"))


def _measured_case(row: Comparison) -> dict[str, Any]:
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


class _Row(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    sweep: str
    id: str
    device: Device
    knobs: dict[str, KnobValue]
    inputs_digest: str | None = None
    flops: int | None
    bytes: int
    bytes_source: BytesSource
    status: Status
    samples: list[Annotated[float, Field(gt=0)]]
    card: int | None = None
    command: str | None = None

    @field_validator("samples")
    @classmethod
    def _only_if_ok(cls, samples: list[float], info: ValidationInfo) -> list[float]:
        if bool(samples) != (info.data.get("status") == "ok"):
            raise ValueError("a case has them if it is ok, and only then")
        return samples


class _Document(BaseModel):
    environment: Environment
    complete: bool = True
    shard: str | None = None
    ceilings: dict[str, Ceilings] = {}
    baselines: dict[str, str] = {}
    left_out: list[str] = []
    cases: list[dict[str, Any]]


_MEASUREMENT = TypeAdapter(Measurement)
_FIGURES = TypeAdapter(dict[str, float])
_SETTINGS = TypeAdapter(dict[str, KnobValue])


def read_document(document: object) -> SavedRun:
    """Raises ValueError, with the key at fault."""
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    if (version := document.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(f"format version {version!r} needs a newer attnbench")
    where, cases = "", []
    try:
        fields = dict(_Document.model_validate(document))
        for number, row in enumerate(fields.pop("cases")):
            where = f"cases.{number}."
            cases.append(_read_case(row))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{where}{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    return SavedRun(**fields, cases=cases)


def _read_case(fields: dict[str, Any]) -> Measured:
    row = _Row.model_validate(fields)
    on = {name: fields[name] for name in FEATURES if fields.get(name)}
    features = _SETTINGS.validate_python(on)
    figures = {
        name: figure for metric in METRICS.values() for name, figure in metric.read(fields).items()
    }
    outcome = Outcome(
        sweep=row.sweep,
        case=case_from_id(
            row.id,
            row.device,
            tuple(sorted(row.knobs.items())),
            tuple(sorted(features.items())),
            row.inputs_digest or "",
        ),
        measurement=replace(
            _MEASUREMENT.validate_python(fields), figures=_FIGURES.validate_python(figures)
        ),
        flops=row.flops or 0,
        bytes=row.bytes,
        bytes_source=row.bytes_source,
    )
    return Measured(outcome, row.card, row.command)
