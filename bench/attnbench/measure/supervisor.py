"""Starts, times out and restarts the workers that run the code under test."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, Self

from attnbench.core.case import SUSTAINED, WARM, Device
from attnbench.core.errors import AttnbenchError
from attnbench.core.metrics.error import error_figures
from attnbench.core.results import (
    FAULTS,
    CaseFailed,
    Ceilings,
    Conditions,
    Measurement,
    Mismatch,
    Round,
    Seen,
    Status,
)
from attnbench.measure.answer import Answer
from attnbench.measure.card import Watch
from attnbench.measure.energy import PowerMeter
from attnbench.measure.gpu_noise import POWER_CAP
from attnbench.measure.precompile import precompile
from attnbench.measure.process import WorkerProcess, resume_workers, start_nursery
from attnbench.measure.ways import each_way, fastest_way
from attnbench.measure.workers import Workers, owner_of
from attnbench.operators import built_in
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
STARTED_AHEAD = 8  # of the jobs to come, those whose workers start along with a new one
# The timed calls that are checked. A shortcut makes a call faster, so the fastest is always one.
FASTEST, DRAWN, LAST = "fastest timed call", "timed call that was drawn", "loop's last call"


class Supervisor:
    """Measures one subject's cases. Whatever a case does costs that case alone.

    `measure` does all of a case. To interleave two subjects, call its steps instead: `load`, any
    number of `round` and `host_round`, then `finish`. Steps raise `CaseFailed`, which also
    unloads the case. Different supervisors may be driven from different threads.

    One worker runs the case, and another judges its answers. Which of the timed calls the judge
    gets is chosen here, after they have ended.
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
        self._dice = secrets.SystemRandom()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, keep_judge: bool = False) -> None:
        """It may be used again, with fresh workers."""
        self._workers.close(keep_judge=keep_judge)

    def prefetch(self, device: Device) -> None:
        """Has torch imported in the background. Nothing touches the GPU until it is used."""
        start_nursery(self.subject, device)

    def expect(self, jobs: Iterable[Job]) -> None:
        """Names the jobs to come. If caches turn out cold, they are compiled in parallel."""
        self._upcoming = [way for job in jobs for way in each_way(job)]

    def ceilings(self, device: Device) -> Ceilings:
        worker = self._workers.judge(device)
        try:
            ceilings: Ceilings = worker.request("ceilings", timeout=CEILINGS_TIMEOUT)
        except CaseFailed as failure:
            raise AttnbenchError(
                f"could not measure {device}'s ceilings: {failure.reason}"
            ) from None
        return ceilings

    def evaluate_mask(self, job: Job) -> Seen:
        """Counts the work under a user's mask or operator, on the CPU. Raises `CaseFailed`."""
        worker = self._workers.judge("cpu")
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
        resume_workers(job.case.device, self.subject.card)
        job = fastest_way(self.subject, job, partial(self.measure, quick=True))
        self._precompile_if_cold(job)
        device = job.case.device
        soon = [each for each in self._upcoming[:STARTED_AHEAD] if each.case.device == device]
        if any(each.case.pass_ != "forward" for each in (job, *self._upcoming)):
            start_nursery(self.subject, device, for_gradients=True)
        self._runner = self._workers.runner(device, owner_of(job), map(owner_of, soon))
        self._judge = self._runner  # until ours has started
        self._job, self._seconds_left, self._seed = job, job.timeout, seed
        self._has_answered = False
        self._compiles += self._ask(self._runner, "load", job, seed)
        self._judge = self._workers.judge(device)
        self._seen, self._probes = self._ask(self._judge, "start_judging", job)
        answer = self._ask(self._runner, "trial.answer", seed, None)
        self._errors = self._ask(self._judge, "judge.check", answer, None)
        self._ask(self._judge, "free_memory")
        self._has_answered = True
        measurement = self._on_our_terms(self._ask(self._runner, "trial.settle"))
        self._is_interpreted = measurement.timer == "interpreter"
        self._loops = job.case.feature("timing") == SUSTAINED and not self._is_interpreted
        self._joules = []
        self._samples: list[float] = []  # of the calls on new values
        self._kept: dict[str, Answer] = {}
        return measurement

    def round(self) -> Round:
        """A short burst of device times, or a long one if the case's timing is sustained."""
        self._runner.pause_rivals()
        if self._loops:
            return self._sustained_round()
        return self._burst(is_warm=self._loaded().case.feature("timing") == WARM)

    def host_round(self) -> Round:
        """A short burst of host times: how long a call takes to return."""
        self._runner.pause_rivals()
        return Round(samples=tuple(self._ask(self._runner, "trial.host_round")))

    def finish(self) -> Measurement:
        """Has the timed calls and the hard inputs checked, and unloads the case.

        Gives all but the samples. Hard inputs come last, since a kernel may adapt to what it meets.
        """
        resume_workers(self._loaded().case.device, self.subject.card)
        if not self._samples:
            self._burst(is_warm=False)
        runner, judge, fastest = self._runner, self._judge, self._kept[FASTEST]
        measurement = self._on_our_terms(self._ask(runner, "trial.figures"))
        for role, answer in self._kept.items():
            if role == FASTEST or answer is not fastest:
                self._ask(judge, "judge.check_kept", role, role == FASTEST)
        if not self._is_interpreted:
            self._ask(judge, "judge.check_rate", median(self._samples))
        again = self._ask(runner, "trial.answer", fastest.seed, None)
        repeatable = self._ask(judge, "judge.is_repeated", again, FASTEST)
        for number, name in enumerate(self._probes):
            answer = self._ask(runner, "trial.answer", self._seed + 1 + number, number, inputs=name)
            self._ask(judge, "judge.check", answer, number)
        if self.subject.watched:
            self.files_used |= self._ask(runner, "files_used")
        for worker in dict.fromkeys((runner, judge)):
            if self._ask(worker, "unload"):  # it leaks, and later cases would run out of memory
                worker.kill()
        self._job = None
        energy = {"joules": median(self._joules)} if self._joules else {}
        figures = {**measurement.figures, **energy, **error_figures(self._errors)}
        return replace(
            measurement,
            figures=figures,
            repeatable=repeatable,
            error_has_rounding=self._errors.has_rounding,
        )

    def _on_our_terms(self, measurement: Measurement) -> Measurement:
        """What the worker that ran it has no say in."""
        job = self._loaded()
        entry, listed = job.implementation, built_in(job.case)
        is_peer = listed is not None and listed.target == entry.target
        return replace(
            measurement,
            tolerance=entry.tolerance,
            bounded_scores=entry.bounded_scores,
            prepared_early=measurement.prepared_early and not is_peer,
            seen=self._seen,
        )

    def _burst(self, *, is_warm: bool) -> Round:
        watch = Watch(self._loaded().case.device, self.subject.card)
        timed = self._ask(self._runner, "trial.round", is_warm, watch=watch)
        chosen = {}
        for seconds, answer in timed:
            if not self._samples or seconds < min(self._samples):
                chosen[FASTEST] = answer
            self._samples.append(seconds)
            if not self._dice.randrange(len(self._samples)):  # so that each has the same chance
                chosen[DRAWN] = answer
        for role, answer in chosen.items():
            self._keep(answer, role)
        return Round(samples=tuple(seconds for seconds, _ in timed), conditions=watch.conditions)

    def _keep(self, answer: Answer, role: str) -> None:
        self._kept[role] = answer
        self._ask(self._judge, "judge.keep", answer, role)

    def _sustained_round(self) -> Round:
        """A loop has no pause for new values, so it may not beat the calls that had them."""
        case = self._loaded().case
        for is_warm in (False, True):
            self._burst(is_warm=is_warm)
        meter = PowerMeter(after_seconds=HEAT_SECONDS)
        watch = Watch(case.device, self.subject.card, meter)
        self._seconds_left += HEAT_SECONDS + LOOP_SECONDS
        means, last = self._ask(self._runner, "trial.loop", HEAT_SECONDS, LOOP_SECONDS, watch=watch)
        samples = tuple(max(mean, min(self._samples)) for mean in means)
        self._keep(last, LAST)
        if watts := meter.watts:
            self._joules.append(watts * median(samples))
        if case.device == "cuda":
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

    def _ask(
        self,
        worker: WorkerProcess,
        name: str,
        *arguments: object,
        watch: Watch | None = None,
        inputs: str = "",
    ) -> Any:
        """`inputs` names the hard ones that the request is about."""
        job, started = self._loaded(), time.monotonic()
        try:
            return worker.request(name, *arguments, timeout=self._seconds_left, watch=watch)
        except CaseFailed as failure:
            self._job = None
            status, reason, mismatch = failure.status, failure.reason, failure.mismatch
            if status == "timeout":
                reason = f"no result within {job.timeout:g} s (the sweep's measure.timeout)"
            elif status == "skipped" and self._has_answered and worker is self._runner:
                status, mismatch = "wrong", Mismatch(tensor="output")
                reason = f"it refuses values of a case that it had accepted: {reason}"
            if inputs:
                reason = f"on inputs with {inputs}, {reason}"
                mismatch = mismatch and replace(mismatch, inputs=inputs)
            self._clear_up(worker, status)
            raise CaseFailed(status, reason, mismatch) from None
        finally:
            self._seconds_left -= time.monotonic() - started

    def _clear_up(self, failed: WorkerProcess, status: Status) -> None:
        if status in FAULTS:  # it may have corrupted the CUDA context, or written anywhere
            self._runner.kill()
            if status != "wrong":
                failed.kill()
        for worker in (self._runner, self._judge):
            try:
                if worker.alive and worker.request("unload", timeout=CEILINGS_TIMEOUT):
                    worker.kill()
            except CaseFailed:
                worker.kill()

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
