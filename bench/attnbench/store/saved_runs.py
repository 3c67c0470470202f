"""A run as `run --json` gives it, and a case as `plan --json` does. These keys are public."""

from dataclasses import fields
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, TypeAdapter

from attnbench.core.case import Case
from attnbench.core.grouping import grouped
from attnbench.core.metrics import METRICS
from attnbench.core.results import Ceilings, Environment, Measurement, Result
from attnbench.core.values import KnobValue
from attnbench.operators import operator_named, operator_of
from attnbench.store.baselines import Comparison, compare, mean_speedup
from attnbench.store.cases import read_case
from attnbench.store.packing import RESULT

FORMAT_VERSION = 1
_WORK = ("bytes", "bytes_source", "bytes_per_second", "flops_per_second")


class _Identity(BaseModel):
    id: str
    op: str = "softmax"
    knobs: dict[str, KnobValue]
    inputs_digest: str | None = None
    own_axes: dict[str, KnobValue] = {}


def _read_result(row: Any) -> Result:
    if isinstance(row, Result):
        return row
    named = _Identity.model_validate(row)
    features = sorted(operator_named(named.op).case_type.known_features)
    settings = {
        "knobs": sorted(named.knobs.items()),
        "features": [(name, row[name]) for name in features if row.get(name)],
        "inputs_digest": named.inputs_digest or "",
        "own_axes": list(named.own_axes.items()),
    }
    figures = {name: each for one in METRICS.values() for name, each in one.read(row).items()}
    case = read_case(named.id, named.op, row | settings)
    work = {"case": case, "figures": figures, "flops": row.get("flops") or 0}
    result = RESULT.validate_python(row | work)
    if bool(result.samples) != (result.status == "ok") or any(s <= 0 for s in result.samples):
        raise ValueError("samples: a case has them if it is ok, and only then, each above 0")
    return result


class SavedRun(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    complete: bool = True
    shard: str | None = None
    environment: Environment
    ceilings: dict[str, Ceilings] = {}
    baselines: dict[str, str] = {}  # by sweep, where one is named
    left_out: list[str] = []  # the ids of skipped cases whose implementation nobody named
    cases: list[Annotated[Result, PlainValidator(_read_result)]]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare(self.cases, self.ceilings, self.baselines)

    @property
    def scores(self) -> dict[str, float | None]:
        """A mean over only some cases would flatter a kernel that is slow on the others."""
        partial = {case_id.partition("/")[0] for case_id in self.left_out}
        scores: dict[str, float | None] = {}
        for name, rows in grouped(self.comparisons, lambda row: row.result.case.contender).items():
            is_whole = self.complete and name not in partial
            is_sound = all(row.speedup and not row.is_incredible for row in rows)
            scores[name] = mean_speedup(rows) if is_whole and is_sound else None
        return scores


def planned_case(sweep: str, case: Case, flops: int | None, layers: int | None) -> dict[str, Any]:
    return {
        "sweep": sweep,
        "id": case.id,
        **case.axes,
        **({"own_axes": dict(case.own_axes)} if case.own_axes else {}),
        "knobs": dict(case.knobs),
        "inputs_digest": case.inputs_digest or None,
        "flops": flops,
        "layers": layers,
    }


def write_document(run: SavedRun) -> dict[str, Any]:
    cases = TypeAdapter(Any).dump_python(list(map(_measured_case, run.comparisons)), mode="json")
    return run.model_dump(mode="json", exclude={"cases"}) | {"scores": run.scores, "cases": cases}


def _measured_case(row: Comparison) -> dict[str, Any]:
    result = row.result
    own = (each.name for each in fields(Measurement))
    is_counted = result.seen or not operator_of(result.case).needs_counting(result.case)
    return {
        **planned_case(
            result.sweep, result.case, result.flops or None if is_counted else None, result.layers
        ),
        "seconds": result.seconds,
        **{name: getattr(result, name) for name in own if name not in ("figures", "seen")},
        **{key: on for each in METRICS.values() for key, on in each.json_keys(result).items()},
        **{name: getattr(result, name) for name in _WORK},
        **{name: getattr(row, name) for name in ("bytes_share", "flops_share", "speedup")},
        "baseline": row.baseline and row.baseline.case.impl,
        "card": result.card,
        "command": result.command,
        "shares": result.shares,
    }
