"""One case in a worker, from its first check to its last."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice

import torch

from attnbench.measure.results import Measurement
from attnbench.measure.worker.check import check_results, check_unchanged
from attnbench.measure.worker.memory import device_bytes, held_bytes, peak_bytes, poisoned
from attnbench.measure.worker.spy import spy_on_triton
from attnbench.measure.worker.timers import BurstTimer, WallTimer, detach_cupti, synchronise
from attnbench.measure.worker.workload import Call, Inputs, Workload

# Where the tensors lie biases a kernel by up to a per cent, so each sample of a round has its own.
PLACEMENTS_SHARE_OF_MEMORY = 1 / 32
SAMPLES_A_ROUND = 8
HOST_SAMPLES_A_ROUND = range(5, 41)
COLD_HOST_CALLS = 2  # after a rest, these take several times as long as those that follow
# The power cap lowers the clocks after about 0.13 s of load, so bursts are short and rested.
BURST_SECONDS = 0.02
PATHS = ("hopper", "portable")


class Trial:
    def __init__(self, workload: Workload, timer: BurstTimer, seed: int) -> None:
        self._workload, self._timer, self._seed = workload, timer, seed
        self._device = workload.job.case.device
        # First, or it might be cut from a cached block that the call needs whole.
        self._pristine = workload.allocate()
        before = held_bytes(self._device)
        self._inputs = workload.randomise(workload.allocate(), seed + 2)
        with spy_on_triton() as first_use:
            workload.bind(self._inputs)()
        self.compiled = first_use.compiled
        call = self._checked_call(seed)
        footprint = max(held_bytes(self._device) - before, sum(t.nbytes for t in self._inputs))
        with spy_on_triton() as self._triton:
            self._peak_bytes = peak_bytes(call, self._device)
        self._calls = [call]
        self._host_seconds = self._seconds = BURST_SECONDS
        if not self._triton.interpreted:
            self._host_seconds = min(WallTimer().time([call]))
            synchronise(self._device)
            self._seconds = min(timer.time([call], self._host_seconds))
            spare = int(PLACEMENTS_SHARE_OF_MEMORY * device_bytes(self._device))
            room = spare // (footprint + self._peak_bytes)
            self._place_copies(min(room, self._calls_a_round) - 1)
        self._next_calls: Iterator[Call] = cycle(self._calls)

    @property
    def _calls_a_round(self) -> int:
        return min(max(int(BURST_SECONDS / self._seconds), 1), SAMPLES_A_ROUND)

    def description(self) -> Measurement:
        kernels = self._triton.describe(self._timer.kernel_names)
        path = None
        if self._workload.job.implementation.algorithm == "flash":
            path = next((p for p in PATHS if any(k.name.startswith(p) for k in kernels)), None)
        return Measurement(
            status="ok",
            timer="interpreter" if self._triton.interpreted else self._timer.name,
            peak_bytes=self._peak_bytes,
            backend=self._workload.backend or path,
            kernels=kernels,
        )

    def round(self) -> tuple[float, ...]:
        count = self._calls_a_round
        with self._burst(count):
            return tuple(
                self._timer.time(list(islice(self._next_calls, count)), self._host_seconds)
            )

    def host_round(self) -> tuple[float, ...]:
        affordable = int(BURST_SECONDS / 2 / self._seconds)
        count = min(max(affordable, HOST_SAMPLES_A_ROUND[0]), HOST_SAMPLES_A_ROUND[-1])
        calls = self._calls[:1] * (COLD_HOST_CALLS + count)
        if self._timer.name == "cupti":
            detach_cupti()
        with self._burst(len(calls)):
            return tuple(WallTimer().time(calls)[COLD_HOST_CALLS:])

    def finish(self) -> None:
        self._calls.clear()
        self._next_calls = iter(())
        # New values at the old addresses: a result remembered from the timed calls is caught.
        self._checked_call(self._seed + 1)

    def _checked_call(self, seed: int) -> Call:
        workload = self._workload
        pristine = workload.randomise(self._pristine, seed)
        for tensor, values in zip(self._inputs, pristine, strict=True):
            tensor.copy_(values)
        call = workload.bind(self._inputs)
        with poisoned(self._device):
            results = workload.results(call())
        synchronise(self._device)
        check_unchanged(self._inputs, pristine)
        check_results(workload.job, pristine, results, seed)
        return call

    def _place_copies(self, count: int) -> None:
        if count < 1:
            return
        # The copies are ours, so running out of memory for them is not the case's failure.
        with self._burst(count + 1), suppress(torch.OutOfMemoryError):
            for _ in range(count):
                call = _holding_its_result(self._workload.bind(_copy(self._inputs)))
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


def _copy(inputs: Inputs) -> Inputs:
    return Inputs(*(tensor.clone() for tensor in inputs))
