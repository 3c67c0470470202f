"""attnbench's own records, reduced to what a series needs."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path

import numpy as np

from attnbench.core.results import Environment, Measurement, Result
from attnbench.history.model import (
    CAPTURED_INPUTS,
    COLUMNS,
    METRIC_OF,
    Benchmark,
    Facts,
    KernelSeconds,
    Run,
    Setup,
    shared,
)
from attnbench.measure.gpu_noise import is_held_down
from attnbench.store.files import StoredFile, Warn, find_records, read_records
from attnbench.store.records import CountersRecord
from attnbench.verdict.peers import is_peer
from attnbench.verdict.unpaired import quartiles, time_figure

_FILES_A_TASK = 32
_OTHER_METRICS = [metric for column, metric in METRIC_OF.items() if column != "value"]
_VARYING = {"samples", "host_seconds", "peak_bytes", "figures", "conditions", "kernels"}
_STEADY = [field.name for field in fields(Measurement) if field.name not in _VARYING]
_HARDWARE = ("host", "cpu", "gpu")  # the rest of an environment is versions


def read_record_runs(results_dir: Path, warn: Warn) -> Iterator[Run]:
    groups = find_records(results_dir)
    workers = min(len(groups) // (2 * _FILES_A_TASK), os.cpu_count() or 1, 8)
    if workers > 1:
        with ProcessPoolExecutor(workers) as pool:
            readings = list(pool.map(_read_run, groups, chunksize=_FILES_A_TASK))
    else:
        readings = list(map(_read_run, groups))
    for run, warnings in readings:
        for warning in warnings:
            warn(warning)
        if run:
            yield run


def _read_run(paths: Sequence[Path]) -> tuple[Run | None, list[str]]:
    warnings: list[str] = []
    stored = read_records(paths, warnings.append)
    return run_of(stored) if stored and stored.results else None, warnings


def run_of(stored: StoredFile) -> Run:
    latest = stored.runs[-1]
    setup = _setup(latest.environment)
    results = stored.results
    numbers = [_numbers(result) for result in results.values()]
    return Run(
        machine=stored.machine,
        environment=stored.environment_name,
        started=latest.started,
        commit=stored.commit,
        commit_url=latest.commit_url,
        ceilings={device: peak for run in stored.runs for device, peak in run.ceilings.items()},
        gpu=latest.environment.gpu,
        lacks_shards=bool(stored.missing_shards),
        is_unfinished=stored.is_unfinished,
        benchmarks=[shared(Benchmark(*key, one.case)) for key, one in results.items()],
        facts=[
            shared(_facts(one, stored.counters.get(key), setup, key in stored.quick))
            for key, one in results.items()
        ],
        numbers=np.array(numbers, dtype=float).reshape(-1, len(COLUMNS)),
        kernel_seconds=[_kernel_seconds(one) for one in results.values()],
    )


def _setup(environment: Environment) -> Setup:
    versions = vars(environment).items()
    return tuple((name, value) for name, value in versions if value and name not in _HARDWARE)


def _facts(result: Result, counters: CountersRecord | None, setup: Setup, quick: bool) -> Facts:
    conditions = result.conditions
    crowded = ("other processes on the card",) if conditions.other_processes else ()
    unseen = tuple(f"{what} unknown" for what in conditions.unknown)
    if result.library:  # so that its upgrade is marked in this series, and in no other
        name, _, version = result.library.partition(" ")
        setup = (*setup, (name, version))
    if seen := result.seen:  # an edit of a mask or an operator changes the work, and not the id
        counts = {"the mask's pairs": seen.pairs, "the operator's bytes": seen.bytes}
        setup = (*setup, *((name, f"{count:,}") for name, count in counts.items() if count))
    if result.case.inputs_digest:  # nor does a new capture under the old name
        setup = (*setup, (CAPTURED_INPUTS, result.case.inputs_digest))
    return Facts(
        **{name: getattr(result, name) for name in _STEADY},
        setup=(*setup, ("timer", result.timer)) if result.timer else setup,
        kernels=tuple(kernel.untimed for kernel in result.kernels),
        disturbances=conditions.throttled + crowded + unseen + (("a quick run",) if quick else ()),
        is_held_down=is_held_down(conditions),
        flops=result.flops,
        bytes=counters.hbm_read_bytes + counters.hbm_write_bytes if counters else result.bytes,
        bytes_source="counters" if counters else result.bytes_source,
        estimated_bytes=result.bytes,
        l2_bytes=counters.l2_bytes if counters else None,
        is_modelled=result.bytes_source == "model",
        is_peer=is_peer(result),
        shares=result.shares,
    )


def _kernel_seconds(measurement: Measurement) -> KernelSeconds:
    seconds = tuple(kernel.seconds for kernel in measurement.kernels)
    return seconds if any(seconds) else ()


def _numbers(measurement: Measurement) -> tuple[float, ...]:
    # The interpreter's times go no further than this, so nothing can show them as speed.
    time = time_figure(measurement)
    return (
        *((*quartiles(measurement.samples), *time[1:4]) if time else (math.nan,) * 6),
        *[(metric.values(measurement) or [math.nan])[0] for metric in _OTHER_METRICS],
    )
