"""One case in a worker, from its first check to its last."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle, islice
from statistics import median, median_high

import torch

from attnbench.core.case import SUSTAINED
from attnbench.core.implementation import Call
from attnbench.core.metrics import METRICS
from attnbench.core.results import Measurement
from attnbench.core.ruler import tensors_of
from attnbench.measure.worker.examination import examine
from attnbench.measure.worker.honesty import check_reachable, check_recomputed
from attnbench.measure.worker.launches import describe_kernels
from attnbench.measure.worker.memory import device_bytes, held_bytes, peak_bytes
from attnbench.measure.worker.spy import spy_on_triton
from attnbench.measure.worker.timers import (
    BurstTimer,
    WallTimer,
    detach_cupti,
    synchronise,
    time_loop,
)
from attnbench.measure.worker.trace import Launch
from attnbench.measure.worker.workload import Workload, copy_of

# Where the tensors lie biases a kernel by up to a per cent, so each sample of a round has its own.
PLACEMENTS_SHARE_OF_MEMORY = 1 / 32
SAMPLES_A_ROUND = 8
HOST_SAMPLES_A_ROUND = range(5, 41)
COLD_HOST_CALLS = 2  # after a rest, these take several times as long as those that follow
# The power cap lowers the clocks after about 0.13 s of load, so bursts are short and rested.
BURST_SECONDS = 0.02
SLOW_START = 3.0  # seconds, from which a peer's first call is taken to have compiled
PATHS = ("hopper", "portable")


class Trial:
    """Metrics collect their figures from its public attributes."""

    def __init__(self, workload: Workload, timer: BurstTimer, seed: int) -> None:
        self.workload, self._timer, self._seed = workload, timer, seed
        case, ruler = workload.case, workload.ruler
        self._device, self._timing = case.device, case.feature("timing")
        is_counted = workload.operator.needs_counting(case)
        self._seen = ruler.count(self._device) if is_counted else None
        before = held_bytes(self._device)
        self.arguments = copy_of(workload.arguments(ruler.draw(seed)))
        started = time.monotonic()
        with spy_on_triton() as first_use:
            workload.bind(self.arguments)()
        is_slow = workload.job.implementation.compiles and time.monotonic() - started > SLOW_START
        self.compiled = first_use.compiled or is_slow
        call, self.errors = examine(
            workload, self.arguments, seed, ruler.timed_probe, is_first=True
        )
        own_bytes = sum(tensor.nbytes for tensor in tensors_of(self.arguments).values())
        footprint = max(held_bytes(self._device) - before, own_bytes)
        with spy_on_triton() as self._triton:
            self._peak_bytes = peak_bytes(call, self._device)
        self._calls = [call]
        self._host_seconds = self._seconds = BURST_SECONDS
        self._known_kernels = self._triton.kernels
        self._traced: list[Sequence[Launch]] = []
        if not self._triton.interpreted:
            check_recomputed(workload, call, self.arguments)
            self._host_seconds = min(WallTimer().time([call]))
            synchronise(self._device)
            self._seconds = min(timer.time([call], self._host_seconds))
            self._traced += timer.traced
            self._known_kernels = timer.resources() | self._known_kernels
            spare = int(PLACEMENTS_SHARE_OF_MEMORY * device_bytes(self._device))
            room = 1 if self._timing == SUSTAINED else spare // (footprint + self._peak_bytes)
            self._place_copies(min(room, self._calls_a_round) - 1)
        self._next_calls: Iterator[Call] = cycle(self._calls)

    @property
    def _calls_a_round(self) -> int:
        return min(max(int(BURST_SECONDS / self._seconds), 1), SAMPLES_A_ROUND)

    @property
    def launches(self) -> int | None:
        return median_high(map(len, self._traced)) if self._traced else None

    @property
    def prepare_times(self) -> Sequence[float]:
        return self.workload.prepare_times

    def prepare_bytes(self) -> int:
        arguments = self.workload.for_function(self.arguments)
        return peak_bytes(lambda: self.workload.prepare(arguments), self._device)

    def description(self) -> Measurement:
        kernels = describe_kernels(self._traced, self._known_kernels)
        is_loop = self._timing == SUSTAINED and self._device == "cuda"
        timer = "loop" if is_loop else self._timer.name
        path = None
        entry = self.workload.job.implementation
        if entry.algorithm == "flash":
            path = next((p for p in PATHS if any(k.name.startswith(p) for k in kernels)), None)
        return Measurement(
            status="ok",
            timer="interpreter" if self._triton.interpreted else timer,
            peak_bytes=self._peak_bytes,
            backend=self.workload.backend or path,
            dense_mask=self.workload.dense_mask,
            kernels=kernels,
            tiles=tuple(self._triton.tiles),
            library=self.workload.library,
            tolerance=entry.tolerance,
            bounded_scores=entry.bounded_scores,
            seen=self._seen,
        )

    def round(self) -> tuple[float, ...]:
        count, timer = self._calls_a_round, self._timer
        with self._burst(count + bool(self._timing)):
            if self._timing:
                samples = timer.time_warm(next(self._next_calls), count, self._host_seconds)
            else:
                samples = timer.time(list(islice(self._next_calls, count)), self._host_seconds)
        self._traced += timer.traced
        check_reachable(self.workload, self._seen, median(samples))
        return tuple(samples)

    def loop(self, heat_seconds: float, seconds: float) -> tuple[float, ...]:
        if self._timer.name == "cupti":
            detach_cupti()
        samples = time_loop(self._calls[0], self._device, heat_seconds, seconds)
        check_reachable(self.workload, self._seen, median(samples))
        return tuple(samples)

    def host_round(self) -> tuple[float, ...]:
        affordable = int(BURST_SECONDS / 2 / self._seconds)
        count = min(max(affordable, HOST_SAMPLES_A_ROUND[0]), HOST_SAMPLES_A_ROUND[-1])
        calls = self._calls[:1] * (COLD_HOST_CALLS + count)
        if self._timer.name == "cupti":
            detach_cupti()
        with self._burst(len(calls)):
            return tuple(WallTimer().time(calls)[COLD_HOST_CALLS:])

    def finish(self) -> Measurement:
        """Hard inputs come after the timing, since a kernel may adapt to what it has met."""
        collectors = [metric.collect for metric in METRICS.values() if metric.collect]
        figures = {name: each for collect in collectors for name, each in collect(self).items()}
        measurement = replace(self.description(), figures=figures)
        workload, call = self.workload, self._calls[0]
        self._calls.clear()
        self._next_calls = iter(())
        if not self._triton.interpreted:
            check_recomputed(workload, call, self.arguments)
        del call
        for seed, probe in enumerate([None, *workload.ruler.probes], start=self._seed + 1):
            examine(workload, self.arguments, seed, probe)
        return measurement

    def _place_copies(self, count: int) -> None:
        if count < 1:
            return
        # The copies are ours, so running out of memory for them is not the case's failure.
        with self._burst(count + 1), suppress(torch.OutOfMemoryError):
            for _ in range(count):
                call = _holding_its_result(self.workload.bind(copy_of(self.arguments)))
                call()
                self._calls.append(call)
            self._calls[0]()  # so that the allocator has all the blocks that timing will need

    @contextmanager
    def _burst(self, calls: int) -> Iterator[None]:
        gc.disable()
        try:
            yield
        finally:
            gc.enable()
        if self._device == "cuda":
            synchronise(self._device)
            time.sleep(calls * self._seconds)


def _holding_its_result(call: Call) -> Call:
    """Otherwise every call would be given the same memory for its output."""
    held = [None]

    def hold() -> None:
        held[0] = call()

    return hold
