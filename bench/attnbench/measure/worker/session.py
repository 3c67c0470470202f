"""The requests that a worker answers."""

import gc
import time
from contextlib import nullcontext, suppress

import torch
from torch.autograd.profiler import profile, record_function

from attnbench.core.caller import take_on_settings
from attnbench.core.case import Device
from attnbench.core.implementation import Call, until_unloaded
from attnbench.core.results import Ceilings, Measurement, Seen
from attnbench.core.spec import Definition
from attnbench.measure.worker import settings
from attnbench.measure.worker.ceilings import measure_ceilings
from attnbench.measure.worker.counting import CountedCalls
from attnbench.measure.worker.files_used import newly_used_files
from attnbench.measure.worker.loading import ruler_for
from attnbench.measure.worker.memory import device_bytes
from attnbench.measure.worker.timers import (
    TRACE_MARGINS,
    BurstTimer,
    WallTimer,
    gpu_timer,
    synchronise,
)
from attnbench.measure.worker.trial import Trial
from attnbench.measure.worker.workload import Workload, copy_of
from attnbench.operators import OPERATORS
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job

# Returning memory to the driver is slow, but a gate's other side needs room too.
SHARE_OF_MEMORY_KEPT = 0.1


class Session:
    def __init__(self, subject: Subject, device: Device) -> None:
        self._subject = subject
        self._device = device
        self._timer: BurstTimer | None = None
        self._trial: Trial | None = None
        self._counted: CountedCalls | None = None

    def attach(self) -> None:
        for operator in OPERATORS.values():
            operator.warm_up(self._device)
        take_on_settings(self._subject.caller)
        self._first_settings = settings.snapshot()

    def settings_changed(self) -> bool:
        return settings.snapshot() != self._first_settings

    def evaluate_mask(self, job: Job) -> Seen:
        return ruler_for(self._subject, job).count(self._device)

    def define(self, target: str) -> Definition:
        from attnbench.measure.worker.defining import define  # which needs cloudpickle

        return define(self._subject, target)

    def ceilings(self) -> Ceilings:
        ceilings = measure_ceilings(self._device, self._started_timer())
        self._unload()
        return ceilings

    def load(self, job: Job, seed: int) -> tuple[Measurement, bool]:
        """Also says whether it had to compile."""
        self._unload()
        self._trial = Trial(self._workload(job), self._started_timer(), seed)
        return self._trial.description(), self._trial.compiled

    def round(self) -> tuple[float, ...]:
        assert self._trial
        return self._trial.round()

    def host_round(self) -> tuple[float, ...]:
        assert self._trial
        return self._trial.host_round()

    def loop(self, heat_seconds: float, seconds: float) -> tuple[float, ...]:
        assert self._trial
        return self._trial.loop(heat_seconds, seconds)

    def finish(self) -> Measurement:
        assert self._trial
        measurement = self._trial.finish()
        self._unload()
        return measurement

    def files_used(self) -> FilesUsed:
        return newly_used_files()

    def compile(self, job: Job) -> None:
        self._warm_call(job)
        self._unload()

    def run_bare(self, job: Job, repeat: int) -> None:
        call = self._warm_call(job)
        with torch.cuda.profiler.profile() if self._device == "cuda" else nullcontext():
            for _ in range(repeat):
                call()
                synchronise(self._device)
        del call
        self._unload()

    def trace(self, job: Job, repeat: int, path: str) -> None:
        call = self._warm_call(job)
        gpu = "cuda" if self._device == "cuda" else None
        margin = TRACE_MARGINS[-1] if gpu else 0
        with profile(use_device=gpu, use_kineto=True, record_shapes=True) as trace:
            time.sleep(margin)
            for _ in range(repeat):
                with record_function("attnbench call"):
                    call()
                    synchronise(self._device)
            time.sleep(margin)
        trace.export_chrome_trace(path)
        del call
        self._unload()

    def start_counting(self) -> None:
        if self._device == "cuda":
            self._counted = CountedCalls()

    def count(self, job: Job) -> None:
        """One call to compile, and one from a cold L2 for the profiler that we run under."""
        call = self._warm_call(job)
        if self._counted:
            self._counted.run(call)
        # Cached memory is kept: the driver would clear it while the next case is counted.
        until_unloaded.close()

    def abandon(self, *, is_short_of_memory: bool) -> None:
        """After a failure, whose traceback may have left tensors in reference cycles."""
        self._trial = None
        if is_short_of_memory:
            gc.unfreeze()
        gc.collect()
        with suppress(RuntimeError):  # the CUDA context may be lost; we are then restarted
            self._unload()

    def _unload(self) -> None:
        self._trial = None
        until_unloaded.close()
        kept = SHARE_OF_MEMORY_KEPT * device_bytes(self._device)
        if self._device == "cuda" and torch.cuda.memory_reserved() > kept:
            torch.cuda.empty_cache()

    def _workload(self, job: Job) -> Workload:
        workload = Workload(self._subject, job)
        settings.reset_compiler()
        # What is older than the case is frozen, so that no search of the heap has to walk it.
        gc.collect()
        gc.freeze()
        return workload

    def _warm_call(self, job: Job) -> Call:
        workload = self._workload(job)
        inputs = workload.ruler.draw(0, workload.ruler.timed_probe)
        call = workload.bind(copy_of(workload.arguments(inputs)))
        call()
        synchronise(self._device)
        return call

    def _started_timer(self) -> BurstTimer:
        # Not in `attach`: a bare run must leave CUPTI to the user's profiler.
        if self._timer is None:
            self._timer = gpu_timer() if self._device == "cuda" else WallTimer()
        return self._timer
