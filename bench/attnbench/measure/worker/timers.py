"""Ways to time a burst of calls. Each gives one sample a call, in seconds."""

import ctypes
import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.autograd.profiler import profile

from attnbench.core.case import Device
from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed, Kernel, Timer
from attnbench.measure.worker.outbox import driver
from attnbench.measure.worker.seal import drop_tracers, lifted
from attnbench.measure.worker.trace import (
    Launch,
    kernel_resources,
    launches_of,
    span_seconds,
    split_into_calls,
)

FLUSH_SIZE_IN_L2S = 4
READS_TO_WARM = 2  # the first has to push out what drawing the values left in L2
CYCLES_A_SECOND = 2e9  # roughly: it only sizes a delay
# Seconds to idle at each end of a trace, by attempt. The GPU's clock drifts from the host's, and
# torch drops the records that seem to lie outside the trace.
TRACE_MARGINS = (0.0, 0.002, 0.02, 0.2)
# Before this CUDA, CUPTI can crash when it returns to a process that has captured a graph.
CUDA_THAT_DETACHES = (12, 6)
BATCHES_A_LOOP = 8


class Turn(NamedTuple):
    """One timed call. None of these is timed, and the call is let go of before the next."""

    ready: Callable[[], Call]
    keep: Callable[[Any], None] = lambda returned: None
    inputs: Callable[[], Iterable[torch.Tensor]] = tuple  # once it is ready


class BurstTimer:
    """What runs within `lifted` must use only names that were looked up before."""

    name: Timer
    traced: Sequence[Sequence[Launch]] = ()  # by call of the last burst, if it can see kernels

    def time(
        self, turns: Sequence[Turn], host_seconds: float, *, is_warm: bool = False
    ) -> list[float]:
        """A warm call finds as much of its inputs in the caches as they hold."""
        raise NotImplementedError

    def resources(self) -> dict[str, Kernel]:
        """Of the last burst's kernels, by name."""
        return {}


class WallTimer(BurstTimer):
    """How long a call takes to return: all of its work on a CPU, its launches on a GPU."""

    name: Timer = "wall"

    def time(
        self, turns: Sequence[Turn], host_seconds: float, *, is_warm: bool = False
    ) -> list[float]:
        samples, clock, drop = [], time.perf_counter, drop_tracers
        for ready, keep, _ in turns:
            call = ready()
            with lifted:
                started = clock()
                returned = call()
                drop()
                ended = clock()
            keep(returned)
            del call, returned
            samples.append(ended - started)
        return samples


class ColdStart:
    """What precedes a call from a cold L2."""

    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties().L2_cache_size
        self._buffer = torch.ones(FLUSH_SIZE_IN_L2S * l2_bytes // 4, device="cuda")
        self._scratch = torch.empty(l2_bytes, dtype=torch.uint8, device="cuda")
        self._dice = random.Random()  # a subject may seed the shared one
        # A stream of its own marks the flush in a trace. Subjects seldom use this priority.
        self._stream = torch.cuda.Stream(priority=-2)
        torch.cuda.synchronize()

    def flush(self) -> None:
        driver().cuCtxResetPersistingL2Cache()  # or lines that the subject has pinned would stay
        # Reading leaves L2 clean. Writing would leave lines that the subject pays to evict.
        with torch.cuda.stream(self._stream):
            self._buffer.sum()
        self._stream.synchronize()

    def shuffle_multiprocessors(self) -> None:
        """Changes which multiprocessor each block of the next kernel lands on.

        The card deals blocks out from a starting point that outlasts most kernels, and is worth
        over a per cent of a time. A grid of many short blocks leaves it at a random place.
        """
        with torch.cuda.stream(self._stream):
            self._scratch[self._dice.randrange(len(self._scratch) // 32) * 16 :].fill_(1)


class GpuTimer(ColdStart, BurstTimer):
    def mark(self) -> None:
        """Shows in a trace where a call begins or ends."""
        with torch.cuda.stream(self._stream):
            self._scratch[:16].fill_(1)
        self._stream.synchronize()

    def prepare(self, turn: Turn, host_seconds: float, *, is_warm: bool) -> None:
        torch.cuda.synchronize()
        if is_warm:
            with torch.cuda.stream(self._stream):
                for tensor in [*turn.inputs()] * READS_TO_WARM:
                    tensor.view(torch.uint8).max()
            self.mark()
        else:
            self.shuffle_multiprocessors()
            self.flush()
        # The launches queue up behind the delay, so that no host time falls between kernels.
        delay = min(3 * host_seconds + 200e-6, 0.05)
        torch.cuda._sleep(int(delay * CYCLES_A_SECOND))


class EventTimer(GpuTimer):
    """The fallback. It adds a few µs, and sees only streams that the current one waits for."""

    name: Timer = "events"

    def time(
        self, turns: Sequence[Turn], host_seconds: float, *, is_warm: bool = False
    ) -> list[float]:
        samples, record = [], torch._C._CudaEventBase.record
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for turn in turns:
            call, stream = turn.ready(), torch.cuda.current_stream()
            self.prepare(turn, host_seconds, is_warm=is_warm)
            with lifted:
                record(start, stream)
                returned = call()
                record(end, stream)
            turn.keep(returned)
            del call, returned
            torch.cuda.synchronize()
            samples.append(start.elapsed_time(end) / 1e3)
        return samples


class CuptiTimer(GpuTimer):
    """From the start of a call's first kernel to the end of its last, on every stream."""

    name: Timer = "cupti"

    def time(
        self, turns: Sequence[Turn], host_seconds: float, *, is_warm: bool = False
    ) -> list[float]:
        for margin in TRACE_MARGINS:
            traced = split_into_calls(self._trace(turns, host_seconds, is_warm, margin), len(turns))
            if traced and all(traced):
                self.traced = list(map(launches_of, traced))
                return [span_seconds(work) for work in traced]
        if traced is None:
            raise CaseFailed(
                "error",
                f"the profiler lost records in {len(TRACE_MARGINS)} traces in a row: "
                "stop other profilers, or set ATTNBENCH_TIMER=events",
            )
        raise CaseFailed("error", "the profiler saw no work on the GPU during a call")

    def resources(self) -> dict[str, Kernel]:
        return kernel_resources(self._profile)

    def _trace(
        self, turns: Sequence[Turn], host_seconds: float, is_warm: bool, margin: float
    ) -> list[Any]:
        with profile(use_device="cuda", use_cpu=False, use_kineto=True) as trace:
            time.sleep(margin)
            self._end_call()
            for turn in turns:
                call = turn.ready()
                self.prepare(turn, host_seconds, is_warm=is_warm)
                returned = lifted(call)
                self._end_call()
                turn.keep(returned)
                del call, returned
            torch.cuda.synchronize()
            time.sleep(margin)
        assert trace.kineto_results
        self._profile = trace
        return list(trace.kineto_results.events())

    def _end_call(self) -> None:
        torch.cuda.synchronize()
        self.mark()
        self._scratch[:16].fill_(1)  # so that some work always lies between two marks


def time_back_to_back(bind: Callable[[], Call], count: int) -> list[float]:
    """How long each call takes to return, with none of our work in the host's caches."""
    samples, clock = [], time.perf_counter
    with lifted:
        for _ in range(count):
            call = bind()
            started = clock()
            call()
            samples.append(clock() - started)
    return samples


def time_loop(
    call: Call, device: Device, heat_seconds: float, seconds: float
) -> tuple[list[float], Any]:
    """Calls it back to back, and gives its last result too.

    Each sample is the mean of a batch, taken once the card is hot. The GPU idles for a moment
    between batches, which is lost in their length.
    """
    clock, returned = time.perf_counter, None
    wait = torch._C._cuda_synchronize if device == "cuda" else lambda: None

    def time_batch(count: int) -> float:
        nonlocal returned
        calls = range(count)
        with lifted:
            started = clock()
            for _ in calls:
                returned = None  # or two outputs would take turns in the caches
                returned = call()
            wait()
            return (clock() - started) / count

    def run_for(duration: float, sample: float) -> list[float]:
        samples: list[float] = []
        deadline = clock() + duration
        while not samples or clock() < deadline:
            sample = time_batch(max(1, round(seconds / BATCHES_A_LOOP / sample)))
            samples.append(sample)
        return samples

    return run_for(seconds, run_for(heat_seconds, time_batch(1))[-1]), returned


def detach_cupti() -> None:
    """CUPTI stays after a trace, and slows every launch. The next trace attaches it again."""
    cuda = tuple(map(int, str(torch.version.cuda).split(".")))
    if cuda >= CUDA_THAT_DETACHES:
        torch.cuda.synchronize()
        with suppress(OSError):  # a torch that has CUPTI linked in
            ctypes.CDLL(f"libcupti.so.{cuda[0]}", mode=os.RTLD_NOLOAD).cuptiFinalize()


def gpu_timer() -> BurstTimer:
    """CUPTI, unless it is unusable: forbidden, missing, or taken by another profiler."""
    if os.environ.get("ATTNBENCH_TIMER") != "events":
        timer = CuptiTimer()
        try:
            timer.time([Turn(lambda: partial(torch.ones, 1, device="cuda"))], 0.0)
            return timer
        except (CaseFailed, RuntimeError, AssertionError):
            del timer
    return EventTimer()


def synchronise(device: Device) -> None:
    if device == "cuda":
        torch.cuda.synchronize()
