"""Starts, times out and restarts the workers that run the code under test."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, Self

from attnbench.core.case import SUSTAINED, Device
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import (
    FAULTS,
    CaseFailed,
    Ceilings,
    Conditions,
    Measurement,
    Round,
    Seen,
)
from attnbench.measure.card import Watch
from attnbench.measure.energy import PowerMeter
from attnbench.measure.gpu_noise import POWER_CAP
from attnbench.measure.precompile import precompile
from attnbench.measure.ways import each_way, fastest_way
from attnbench.measure.workers import Workers
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job

# Short kernels are the noisy ones, and cheap: they get more rounds, while time allows.
FEWEST_ROUNDS, MOST_ROUNDS, ROUNDS_SECONDS = 4, 12, 0.1
# A sustained round heats the card, times it, and lets its clocks recover for the next case.
HEAT_SECONDS, LOOP_SECONDS, COOLING_SECONDS = 1.0, 2.0, 0.5
CEILINGS_TIMEOUT = 120.0
# A pool of workers takes about as long to start as this many kernels take to compile.
COMPILES_BEFORE_POOL = 2
JOBS_WORTH_A_POOL = 8


class Supervisor:
    """Measures one subject's cases. Whatever a case does costs that case alone.

    `measure` does all of a case. To interleave two subjects, call its steps instead: `load`, any
    number of `round` and `host_round`, then `finish`. Steps raise `CaseFailed`, which also
    unloads the case. Different supervisors may be driven from different threads.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._workers = Workers(subject)
        self.files_used = FilesUsed()  # by the cases that finished, if the subject is watched
        self._upcoming: list[Job] = []
        self._compiles = 0
        self._job: Job | None = None
        self._seconds_left = 0.0
        self._loops = False
        self._joules: list[float] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._workers.close()

    def prefetch(self, device: Device) -> None:
        """Has a worker import torch in the background. It stays off the GPU until it is used."""
        self._workers.prefetch(device)

    def expect(self, jobs: Iterable[Job]) -> None:
        """Names the jobs to come. If caches turn out cold, they are compiled in parallel."""
        self._upcoming = [way for job in jobs for way in each_way(job)]

    def ceilings(self, device: Device) -> Ceilings:
        worker = self._workers.ready_for(device, None)
        try:
            ceilings: Ceilings = worker.request("ceilings", timeout=CEILINGS_TIMEOUT)
        except CaseFailed as failure:
            raise AttnbenchError(
                f"could not measure {device}'s ceilings: {failure.reason}"
            ) from None
        return ceilings

    def evaluate_mask(self, job: Job) -> Seen:
        """Counts what a user's mask lets through, on the CPU. Raises `CaseFailed`."""
        worker = self._workers.ready_for("cpu", None)
        seen: Seen = worker.request("evaluate_mask", job, timeout=job.timeout)
        return seen

    def measure(self, job: Job, *, quick: bool = False) -> Measurement:
        try:
            timer = self.load(job, seed=secrets.randbits(32)).timer
            once = quick or timer == "interpreter" or self._loops
            rounds = [self.round()] if once else self._rounds()
            samples = tuple(sample for burst in rounds for sample in burst.samples)
            host = self.host_round().samples if job.case.device == "cuda" else samples
            measurement = self.finish()
        except CaseFailed as failure:
            return failure.measurement
        conditions = Conditions()
        for burst in rounds:
            conditions = conditions.worst(burst.conditions)
        return replace(
            measurement, samples=samples, host_seconds=median(host), conditions=conditions
        )

    def load(self, job: Job, *, seed: int) -> Measurement:
        """Compiles the case and checks its result. Gives its timer and its kernels."""
        job = fastest_way(self.subject, job, partial(self.measure, quick=True))
        self._precompile_if_cold(job)
        self._worker = self._workers.ready_for(job.case.device, job.implementation.target)
        self._job, self._seconds_left = job, job.timeout
        loaded: tuple[Measurement, bool] = self._step("load", job, seed)
        measurement, compiled = loaded
        self._compiles += compiled
        self._loops = job.case.feature("timing") == SUSTAINED and measurement.timer != "interpreter"
        self._joules = []
        return measurement

    def round(self) -> Round:
        """A short burst of device times, or a long one if the case's timing is sustained."""
        if self._loops:
            return self._sustained_round()
        watch = Watch(self._loaded().case.device, self.subject.card)
        samples = self._step("round", watch=watch)
        return Round(samples=samples, conditions=watch.conditions)

    def host_round(self) -> Round:
        """A short burst of host times: how long a call takes to return."""
        return Round(samples=self._step("host_round"))

    def finish(self) -> Measurement:
        """Checks the result on other inputs, and unloads the case. Gives all but the samples."""
        if self.subject.watched:
            self.files_used |= self._step("files_used")
        measurement: Measurement = self._step("finish")
        self._job = None
        energy = {"joules": median(self._joules)} if self._joules else {}
        return replace(measurement, figures=measurement.figures | energy)

    def _sustained_round(self) -> Round:
        device = self._loaded().case.device
        self._step("round")  # a trace, for each kernel's time
        meter = PowerMeter(after_seconds=HEAT_SECONDS)
        watch = Watch(device, self.subject.card, meter)
        self._seconds_left += HEAT_SECONDS + LOOP_SECONDS
        samples = self._step("loop", HEAT_SECONDS, LOOP_SECONDS, watch=watch)
        if watts := meter.watts:
            self._joules.append(watts * median(samples))
        if device == "cuda":
            time.sleep(COOLING_SECONDS)
        conditions = watch.conditions
        if not conditions.held_down:  # the power cap is then the aim, and no disturbance
            others = tuple(cause for cause in conditions.throttled if cause != POWER_CAP)
            conditions = replace(conditions, throttled=others)
        return Round(samples=samples, conditions=conditions)

    def _rounds(self) -> list[Round]:
        deadline = time.monotonic() + ROUNDS_SECONDS
        rounds = [self.round() for _ in range(FEWEST_ROUNDS)]
        while len(rounds) < MOST_ROUNDS and time.monotonic() < deadline:
            rounds.append(self.round())
        return rounds

    def _loaded(self) -> Job:
        if self._job is None:
            raise RuntimeError("no case is loaded")
        return self._job

    def _step(self, name: str, *arguments: object, watch: Watch | None = None) -> Any:
        job = self._loaded()
        worker = self._worker
        started = time.monotonic()
        try:
            return worker.request(name, *arguments, timeout=self._seconds_left, watch=watch)
        except CaseFailed as failure:
            self._job = None
            if failure.status in FAULTS:
                # It may have corrupted the CUDA context, or written where it should not.
                worker.kill()
            if failure.status == "timeout":
                reason = f"no result within {job.timeout:g} s (the sweep's measure.timeout)"
                raise CaseFailed("timeout", reason) from None
            raise
        finally:
            self._seconds_left -= time.monotonic() - started

    def _precompile_if_cold(self, job: Job) -> None:
        if job in self._upcoming:
            self._upcoming.remove(job)
        if self._compiles < COMPILES_BEFORE_POOL:
            return
        # The peers come first: their compilers take the longest.
        own = [job for job in self._upcoming if job.implementation.compiles]
        own += [job for job in self._upcoming if self.subject.owns(job.implementation.module)]
        self._upcoming, self._compiles = [], 0
        if len(own) >= JOBS_WORTH_A_POOL or sum(job.implementation.compiles for job in own) > 1:
            precompile(self.subject, [job, *own])
