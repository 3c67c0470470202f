"""Between a `Result` and its record, which is a third of the size."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from pydantic import TypeAdapter

from attnbench.core.case import Case
from attnbench.core.digest import digest
from attnbench.core.results import Kernel, Result
from attnbench.store.cases import axes_in_old_id, read_case
from attnbench.store.records import CaseRecord
from attnbench.text.units import significant

PARTS = 10_000
RESULT = TypeAdapter(Result)
_PACKED = {"case", "samples", "kernels", "figures"}
_OF_THE_CASE = ("knobs", "features", "inputs_digest", "own_axes", "device")


@lru_cache(maxsize=4096)
def kernel_key(kernel: Kernel) -> str:
    return digest(astuple(kernel.untimed))


def pack(result: Result, *, quick: bool = False, recipe: str = "") -> CaseRecord:
    case, median = result.case, result.seconds
    result = replace(result, host_seconds=_shortened(result.host_seconds))
    kernel_seconds = tuple(_shortened(kernel.seconds, 4) for kernel in result.kernels)
    apart = {"op", "device", *case.known_features, *dict(case.own_axes)}
    return CaseRecord(
        id=case.id,
        op=case.op,
        axes={name: on for name, on in case.axes.items() if on is not None and name not in apart},
        **{name: getattr(case, name) for name in _OF_THE_CASE},
        seconds=_shortened(median),
        offsets=tuple(
            round(PARTS * (each / median - 1)) if median else 0 for each in result.samples
        ),
        kernels=tuple(map(kernel_key, result.kernels)),
        kernel_seconds=kernel_seconds if any(kernel_seconds) else (),
        figures=tuple(
            (name, value if isinstance(value, int) else significant(value, 4))
            for name, value in result.figures.items()
        ),
        quick=quick,
        recipe=recipe,
        **RESULT.dump_python(result, exclude=_PACKED, exclude_defaults=True),
    )


def unpack(record: CaseRecord, kernels: Mapping[str, Kernel]) -> Result:
    """Raises ValueError if the record is no result."""
    median = record.seconds or 0.0
    part = median / PARTS
    fields = (*record.axes.items(), *((name, getattr(record, name)) for name in _OF_THE_CASE))
    unpacked = {
        "sweep": record.sweep,
        "case": _case(record.id, record.op, fields, is_old=not record.axes),
        "samples": [median + part * offset for offset in record.offsets],
        "kernels": [
            kernels[key] if seconds is None else replace(kernels[key], seconds=seconds)
            for key, seconds in zip_longest(record.kernels, record.kernel_seconds)
            if key in kernels
        ],
    }
    result = RESULT.validate_python((record.model_extra or {}) | unpacked)
    result.figures.update(record.figures)  # after validating, which would make a count a float
    return result


@lru_cache(maxsize=100_000)  # a history holds each case once for every commit
def _case(case_id: str, op: str, fields: tuple[tuple[str, Any], ...], *, is_old: bool) -> Case:
    return read_case(case_id, op, (axes_in_old_id(case_id) if is_old else {}) | dict(fields))


def _shortened(seconds: float | None, digits: int = 6) -> float | None:
    return None if seconds is None else significant(seconds, digits)
