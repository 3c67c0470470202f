"""Between an `Outcome` and its record, which is a third of the size."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import lru_cache
from itertools import zip_longest

from attnbench.measure.outcome import Outcome
from attnbench.measure.results import Kernel, Measurement
from attnbench.store.records import CaseRecord
from attnbench.units import significant
from attnbench.workload.case import case_from_id

PARTS = 10_000


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=4).hexdigest()


@lru_cache(maxsize=4096)
def kernel_key(kernel: Kernel) -> str:
    return digest(astuple(kernel.untimed))


def pack(outcome: Outcome, *, quick: bool = False, recipe: str = "") -> CaseRecord:
    measurement = outcome.measurement
    median = measurement.seconds
    kernel_seconds = tuple(_shortened(kernel.seconds, 4) for kernel in measurement.kernels)
    return CaseRecord(
        sweep=outcome.sweep,
        id=outcome.case.id,
        knobs=outcome.case.knobs,
        features=outcome.case.features,
        inputs_digest=outcome.case.inputs_digest,
        device=outcome.case.device,
        status=measurement.status,
        reason=measurement.reason,
        timer=measurement.timer,
        seconds=_shortened(median),
        offsets=tuple(
            round(PARTS * (sample / median - 1)) if median else 0 for sample in measurement.samples
        ),
        host_seconds=_shortened(measurement.host_seconds),
        peak_bytes=measurement.peak_bytes,
        flops=outcome.flops,
        bytes=outcome.bytes,
        bytes_source=outcome.bytes_source,
        backend=measurement.backend,
        dense_mask=measurement.dense_mask,
        kernels=tuple(map(kernel_key, measurement.kernels)),
        kernel_seconds=kernel_seconds if any(kernel_seconds) else (),
        conditions=measurement.conditions,
        tiles=measurement.tiles,
        library=measurement.library,
        tolerance=measurement.tolerance,
        bounded_scores=measurement.bounded_scores,
        figures=tuple(
            (name, value if isinstance(value, int) else significant(value, 4))
            for name, value in measurement.figures.items()
        ),
        quick=quick,
        recipe=recipe,
    )


def unpack(record: CaseRecord, kernels: Mapping[str, Kernel]) -> Outcome:
    """Raises ValueError if the record's id is not a case's."""
    median = record.seconds or 0.0
    part = median / PARTS
    return Outcome(
        sweep=record.sweep,
        case=case_from_id(
            record.id, record.device, record.knobs, record.features, record.inputs_digest
        ),
        measurement=Measurement(
            status=record.status,
            reason=record.reason,
            timer=record.timer,
            samples=tuple([median + part * offset for offset in record.offsets]),
            host_seconds=record.host_seconds,
            peak_bytes=record.peak_bytes,
            backend=record.backend,
            dense_mask=record.dense_mask,
            kernels=tuple(
                kernels[key] if seconds is None else replace(kernels[key], seconds=seconds)
                for key, seconds in zip_longest(record.kernels, record.kernel_seconds)
                if key in kernels
            ),
            conditions=record.conditions,
            tiles=record.tiles,
            library=record.library,
            tolerance=record.tolerance,
            bounded_scores=record.bounded_scores,
            figures=dict(record.figures),
        ),
        flops=record.flops,
        bytes=record.bytes,
        bytes_source=record.bytes_source,
    )


def _shortened(seconds: float | None, digits: int = 6) -> float | None:
    return None if seconds is None else significant(seconds, digits)
