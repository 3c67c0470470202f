"""attnbench's own records, reduced to what a series needs."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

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
from attnbench.measure.outcome import Outcome
from attnbench.measure.results import Environment, Measurement
from attnbench.store.files import StoredFile, Warn, find_records, read_records
from attnbench.store.records import CountersRecord
from attnbench.verdict.peers import is_peer
from attnbench.verdict.unpaired import quartiles, time_figure

_FILES_A_TASK = 32
_OTHER_METRICS = [metric for column, metric in METRIC_OF.items() if column != "value"]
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
    return run_of(stored) if stored and stored.outcomes else None, warnings


def run_of(stored: StoredFile) -> Run:
    latest = stored.runs[-1]
    setup = _setup(latest.environment)
    outcomes = stored.outcomes
    numbers = [_numbers(outcome.measurement) for outcome in outcomes.values()]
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
        benchmarks=[shared(Benchmark(*key, one.case)) for key, one in outcomes.items()],
        facts=[
            shared(_facts(one, stored.counters.get(key), setup, key in stored.quick))
            for key, one in outcomes.items()
        ],
        numbers=np.array(numbers, dtype=float).reshape(-1, len(COLUMNS)),
        kernel_seconds=[_kernel_seconds(one.measurement) for one in outcomes.values()],
    )


def _setup(environment: Environment) -> Setup:
    versions = vars(environment).items()
    return tuple((name, value) for name, value in versions if value and name not in _HARDWARE)


def _facts(outcome: Outcome, counters: CountersRecord | None, setup: Setup, quick: bool) -> Facts:
    measurement = outcome.measurement
    conditions = measurement.conditions
    crowded = ("other processes on the card",) if conditions.other_processes else ()
    unseen = tuple(f"{what} unknown" for what in conditions.unknown)
    if measurement.library:  # so that its upgrade is marked in this series, and in no other
        name, _, version = measurement.library.partition(" ")
        setup = (*setup, (name, version))
    if measurement.seen:  # an edit of a mask's function changes the workload, and not the id
        setup = (*setup, ("the mask's pairs", f"{measurement.seen.pairs:,}"))
    if outcome.case.inputs_digest:  # nor does a new capture under the old name
        setup = (*setup, (CAPTURED_INPUTS, outcome.case.inputs_digest))
    return Facts(
        status=measurement.status,
        setup=(*setup, ("timer", measurement.timer)) if measurement.timer else setup,
        reason=measurement.reason,
        timer=measurement.timer,
        backend=measurement.backend,
        dense_mask=measurement.dense_mask,
        kernels=tuple(kernel.untimed for kernel in measurement.kernels),
        disturbances=conditions.throttled + crowded + unseen + (("a quick run",) if quick else ()),
        is_held_down=is_held_down(conditions),
        way=measurement.way,
        flops=outcome.flops,
        bytes=counters.hbm_read_bytes + counters.hbm_write_bytes if counters else outcome.bytes,
        bytes_source="counters" if counters else outcome.bytes_source,
        estimated_bytes=outcome.bytes,
        l2_bytes=counters.l2_bytes if counters else None,
        is_modelled=outcome.bytes_source == "model",
        tiles=measurement.tiles,
        concessions=measurement.concessions,
        is_peer=is_peer(outcome),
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
