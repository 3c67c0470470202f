"""One case in the worker that runs it. It gives answers and times, and judges nothing."""

import gc
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from statistics import median_high
from typing import Any

import torch

from attnbench.core.case import SUSTAINED
from attnbench.core.implementation import Call
from attnbench.core.metrics import METRICS
from attnbench.core.results import CaseFailed, Measurement
from attnbench.core.ruler import tensors_of
from attnbench.measure.answer import Answer
from attnbench.measure.worker.honesty import check_recomputed
from attnbench.measure.worker.launches import describe_kernels
from attnbench.measure.worker.memory import device_bytes, held_bytes, leave_room, peak_bytes
from attnbench.measure.worker.outbox import Outbox
from attnbench.measure.worker.seal import lifted
from attnbench.measure.worker.slot import Slot
from attnbench.measure.worker.spy import spy_on_triton
from attnbench.measure.worker.timers import (
    BurstTimer,
    Turn,
    WallTimer,
    detach_cupti,
    synchronise,
    time_back_to_back,
    time_loop,
)
from attnbench.measure.worker.trace import Launch
from attnbench.measure.worker.workload import Workload

# Where the tensors lie biases a kernel by up to a per cent, so each sample of a round has its own.
PLACEMENTS_SHARE_OF_MEMORY = 1 / 32
SAMPLES_A_ROUND = 8
HOST_SAMPLES_A_ROUND = range(5, 41)
COLD_HOST_CALLS = 2  # after a rest, these take several times as long as those that follow
# The power cap lowers the clocks after about 0.13 s of load, so bursts are short and rested.
BURST_SECONDS = 0.02
SLOW_START = 3.0  # seconds, from which a peer's first call is taken to have compiled
PATHS = ("hopper", "portable")

Timed = list[tuple[float, Answer]]


class Trial:
    """Metrics collect their figures from its public attributes."""

    def __init__(self, workload: Workload, timer: BurstTimer, seed: int) -> None:
        """Compiles the case."""
        self._workload, self._timer, self._dice = workload, timer, random.Random(seed)
        self._device, self._timing = workload.case.device, workload.case.feature("timing")
        if self._timing == SUSTAINED and workload.ruler.in_place:
            raise CaseFailed(
                "skipped", "it works in place, so a loop would feed it its own results"
            )
        self._held_before = held_bytes(self._device)
        self._slots = [Slot(workload)]
        self._outboxes = [Outbox(self._device) for _ in range(SAMPLES_A_ROUND)]
        started = time.monotonic()
        with spy_on_triton() as first_use:
            lifted(self._slots[0].renew(self._new_seed()))
        is_slow = workload.job.implementation.compiles and time.monotonic() - started > SLOW_START
        self.compiled = first_use.compiled or is_slow
        is_looped_backward = (self._timing, workload.case.pass_) == (SUSTAINED, "backward")
        if is_looped_backward and not self._slots[0].can_be_looped(self._new_seed()):
            why = "its backward pass runs only once for each forward: sustain `pass: both` instead"
            raise CaseFailed("skipped", why)

    def answer(self, seed: int, probe: int | None) -> Answer:
        """On the ruler's probe of that number, or else on the kind of inputs that are timed."""
        ruler = self._workload.ruler
        chosen = ruler.timed_probe if probe is None else ruler.probes[probe]
        answer = self._outboxes[0].post(seed, self._slots[0].examine(seed, chosen))
        synchronise(self._device)
        leave_room(self._device)
        return answer

    def settle(self) -> Measurement:
        """Makes ready to time it, and gives what is known by then."""
        workload, slot = self._workload, self._slots[0]
        has_prepare = workload.has_prepare
        self._prepares_once = has_prepare and slot.follows_its_inputs(self._new_seed())
        call = slot.renew(self._new_seed())
        own_bytes = sum(tensor.nbytes for tensor in tensors_of(slot.held).values())
        footprint = max(held_bytes(self._device) - self._held_before, own_bytes)
        with spy_on_triton() as self._triton:
            self._peak_bytes = peak_bytes(partial(lifted, call), self._device)
        del call
        self._host_seconds = self._seconds = BURST_SECONDS
        self._calls_a_round = 1
        self._known_kernels = self._triton.kernels
        self._traced: list[Sequence[Launch]] = []
        self._next_slots = cycle([slot])
        if not self._triton.interpreted:
            if has_prepare and not self._prepares_once:
                check_recomputed(workload, slot, self._new_seed())
            self._estimate_times()
            spare = int(PLACEMENTS_SHARE_OF_MEMORY * device_bytes(self._device))
            self._calls_a_round = min(
                self._calls_a_round, max(spare // (self._answer_bytes + 1), 1)
            )
            room = 1 if self._timing else spare // (footprint + self._peak_bytes + 1)
            self._place_copies(min(room, self._calls_a_round) - 1)
        return self._description()

    @property
    def launches(self) -> int | None:
        return median_high(map(len, self._traced)) if self._traced else None

    @property
    def prepare_times(self) -> Sequence[float]:
        return self._workload.prepare_times

    def prepare_bytes(self) -> int:
        return peak_bytes(partial(self._workload.prepare, self._slots[0].held), self._device)

    def round(self, is_warm: bool) -> Timed:
        with self._burst(self._calls_a_round):
            timed = self._time(self._timer, self._calls_a_round, is_warm=is_warm, watches=True)
        self._traced += self._timer.traced
        leave_room(self._device)
        return timed

    def loop(self, heat_seconds: float, seconds: float) -> tuple[list[float], Answer]:
        """With its last call's answer."""
        if self._timer.name == "cupti":
            detach_cupti()
        seed = self._new_seed()
        samples, returned = time_loop(
            self._slots[0].renew(seed), self._device, heat_seconds, seconds
        )
        answer = self._outboxes[0].post(seed, self._workload.results(returned))
        synchronise(self._device)
        return samples, answer

    def host_round(self) -> list[float]:
        affordable = int(BURST_SECONDS / 2 / self._seconds)
        count = min(max(affordable, HOST_SAMPLES_A_ROUND[0]), HOST_SAMPLES_A_ROUND[-1])
        if self._timer.name == "cupti":
            detach_cupti()
        slot = self._slots[0]
        assert slot.prepared
        with self._burst(COLD_HOST_CALLS + count):
            bind = partial(self._workload.bind, slot.prepared)
            return time_back_to_back(bind, COLD_HOST_CALLS + count)[COLD_HOST_CALLS:]

    def figures(self) -> Measurement:
        """Ends the timing, and frees the memory that only it needed."""
        collectors = [metric.collect for metric in METRICS.values() if metric.collect]
        figures = {name: each for collect in collectors for name, each in collect(self).items()}
        del self._slots[1:], self._outboxes[1:], self._next_slots
        self._slots[0].returned = None
        leave_room(self._device)
        return replace(self._description(), figures=figures)

    def _description(self) -> Measurement:
        kernels = describe_kernels(self._traced, self._known_kernels)
        is_loop = self._timing == SUSTAINED and self._device == "cuda"
        timer = "loop" if is_loop else self._timer.name
        path, entry = None, self._workload.job.implementation
        if entry.algorithm == "flash":
            path = next((p for p in PATHS if any(k.name.startswith(p) for k in kernels)), None)
        return Measurement(
            status="ok",
            timer="interpreter" if self._triton.interpreted else timer,
            peak_bytes=self._peak_bytes,
            backend=self._workload.backend or path,
            dense_mask=self._workload.dense_mask,
            kernels=kernels,
            tiles=tuple(self._triton.tiles),
            library=self._workload.library,
            prepared_early=self._workload.has_prepare and not self._prepares_once,
        )

    def _new_seed(self) -> int:
        return self._dice.getrandbits(32)

    def _time(
        self, timer: BurstTimer, count: int, *, is_warm: bool = False, watches: bool = False
    ) -> Timed:
        """A call's values are drawn only once the call before it has been answered.

        Only a burst `watches`: outside one, the collector may run an honest finaliser at any time.
        """
        seeds: dict[int, int] = {}
        answers: dict[int, Answer] = {}

        def ready(number: int, slot: Slot) -> Call:
            seeds[number] = self._new_seed()
            is_watched = watches and number == 0
            prepares = not self._prepares_once
            return slot.renew(seeds[number], prepares=prepares, is_watched=is_watched)

        def keep(number: int, slot: Slot, returned: Any) -> None:
            results = self._workload.results(returned)
            answers[number] = self._outboxes[number].post(seeds[number], results)
            slot.returned = results

        slots = zip(range(count), self._next_slots, strict=False)
        turns = [
            Turn(partial(ready, at, slot), partial(keep, at, slot), slot.tensors)
            for at, slot in slots
        ]
        samples = timer.time(turns, self._host_seconds, is_warm=is_warm)
        synchronise(self._device)
        self._workload.early_start.check()
        return [(sample, answers[number]) for number, sample in enumerate(samples)]

    def _estimate_times(self) -> None:
        ((self._host_seconds, answer),) = self._time(WallTimer(), 1)
        self._answer_bytes = sum(each.size for each in answer.tensors.values())
        started = time.perf_counter()
        self._slots[0].renew(self._new_seed(), prepares=not self._prepares_once)
        synchronise(self._device)
        renewing = time.perf_counter() - started
        ((self._seconds, _),) = self._time(self._timer, 1)
        self._traced += self._timer.traced
        self._known_kernels = self._timer.resources() | self._known_kernels
        affordable = int(BURST_SECONDS / (self._seconds + renewing))
        self._calls_a_round = min(max(affordable, 1), SAMPLES_A_ROUND)

    def _place_copies(self, count: int) -> None:
        # The copies are ours, so running out of memory for them is not the case's failure.
        with self._burst(count), suppress(torch.OutOfMemoryError):
            for _ in range(count):
                slot = Slot(self._workload, beside=self._slots[0])
                slot.returned = lifted(slot.renew(self._new_seed()))
                self._slots.append(slot)
        self._next_slots = cycle(self._slots)

    @contextmanager
    def _burst(self, calls: int) -> Iterator[None]:
        gc.disable()
        try:
            yield
        finally:
            gc.enable()
        if self._device == "cuda":
            synchronise(self._device)
            time.sleep(max(calls, 0) * self._seconds)
