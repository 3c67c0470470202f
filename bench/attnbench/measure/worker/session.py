"""The requests that a worker answers."""

import gc
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

import torch
from torch.autograd.profiler import profile, record_function

from attnbench.core.caller import take_on_settings
from attnbench.core.case import Device
from attnbench.core.implementation import Call, until_unloaded
from attnbench.core.results import Ceilings, Seen
from attnbench.core.spec import Definition
from attnbench.measure.answer import Role
from attnbench.measure.worker.ceilings import measure_ceilings
from attnbench.measure.worker.compiler import reset_compiler
from attnbench.measure.worker.counting import CountedCalls
from attnbench.measure.worker.files_used import newly_used_files
from attnbench.measure.worker.judge import Judge, load_libraries
from attnbench.measure.worker.loading import ruler_for
from attnbench.measure.worker.memory import device_bytes, held_bytes
from attnbench.measure.worker.slot import Slot
from attnbench.measure.worker.timers import (
    TRACE_MARGINS,
    BurstTimer,
    WallTimer,
    gpu_timer,
    synchronise,
)
from attnbench.measure.worker.trial import Trial
from attnbench.measure.worker.workload import Workload
from attnbench.operators import OPERATORS
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job

# Returning memory to the driver is slow, but the card's other workers need room too.
SHARE_OF_MEMORY_KEPT = 0.025
SHARE_OF_MEMORY_LEAKED = 0.05  # more than the timer and any library's workspace take


class Session:
    trial: Trial
    judge: Judge

    def __init__(self, subject: Subject, device: Device) -> None:
        self._subject = subject
        self._device = device
        self._timer: BurstTimer | None = None
        self._counted: CountedCalls | None = None

    def attach(self, role: Role) -> None:
        for operator in OPERATORS.values():
            operator.warm_up(self._device)
        take_on_settings(self._subject.caller)
        if role != "bare":  # which must leave CUPTI to the user's profiler
            self._started_timer()
        if role == "judge" and self._device == "cuda":
            load_libraries()

    def evaluate_mask(self, job: Job) -> Seen:
        return ruler_for(self._subject, job).count(self._device)

    def define(self, target: str) -> Definition:
        from attnbench.measure.worker.defining import define  # which needs cloudpickle

        return define(self._subject, target)

    def call(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def ceilings(self) -> Ceilings:
        ceilings = measure_ceilings(self._device, self._started_timer())
        self.unload()
        return ceilings

    def load(self, job: Job, seed: int) -> bool:
        """Says whether it had to compile."""
        self.trial = Trial(self._workload(job), self._started_timer(), seed)
        return self.trial.compiled

    def start_judging(self, job: Job) -> tuple[Seen | None, list[str]]:
        """Also gives the names of the hard inputs."""
        self.judge = Judge(self._subject, job)
        return self.judge.seen, self.judge.probe_names

    def files_used(self) -> FilesUsed:
        return newly_used_files()

    def compile(self, job: Job) -> None:
        self._warm_call(job)
        self.unload()

    def run_bare(self, job: Job, repeat: int) -> None:
        call = self._warm_call(job)
        with torch.cuda.profiler.profile() if self._device == "cuda" else nullcontext():
            for _ in range(repeat):
                call()
                synchronise(self._device)
        del call
        self.unload()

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
        self.unload()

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

    def abandon(self) -> None:
        """After a failure, whose traceback may have left tensors in reference cycles."""
        self._forget_case()
        gc.collect()
        with suppress(RuntimeError):  # the CUDA context may be lost; we are then restarted
            self.unload()

    def unload(self) -> bool:
        """Says whether so much memory is still held that it must have leaked."""
        self._forget_case()
        until_unloaded.close()
        self.free_memory()
        return held_bytes(self._device) > SHARE_OF_MEMORY_LEAKED * device_bytes(self._device)

    def free_memory(self) -> None:
        kept = SHARE_OF_MEMORY_KEPT * device_bytes(self._device)
        if self._device == "cuda" and torch.cuda.memory_reserved() > kept:
            torch.cuda.empty_cache()

    def _forget_case(self) -> None:
        for part in ("trial", "judge"):
            vars(self).pop(part, None)

    def _workload(self, job: Job) -> Workload:
        self.unload()
        workload = Workload(self._subject, job)
        reset_compiler()
        # What is older than the case is frozen, so that no search of the heap has to walk it.
        gc.collect()
        gc.freeze()
        return workload

    def _warm_call(self, job: Job) -> Call:
        slot = Slot(self._workload(job))
        slot.renew(0)()
        call = slot.renew(0, prepares=False)
        synchronise(self._device)
        return call

    def _started_timer(self) -> BurstTimer:
        if self._timer is None:
            self._timer = gpu_timer() if self._device == "cuda" else WallTimer()
        return self._timer
