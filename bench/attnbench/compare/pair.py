"""A fresh worker for each side, and how the two measure one case."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from statistics import median
from typing import Protocol

from attnbench.compare.recording import SIDES, CaseLog, Pair, PairedRound, SideName
from attnbench.core.case import SUSTAINED, Device
from attnbench.core.metrics import METRICS
from attnbench.core.results import CaseFailed, Conditions, Measurement, Round
from attnbench.measure.supervisor import Supervisor
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job
from attnbench.text.units import significant

# Rounds come in blocks of two, each side going first in one. Short calls are the noisy ones and
# also the cheap ones, so they get more blocks, until each side has been timed for long enough.
FEWEST_BLOCKS = 2
MOST_BLOCKS: Mapping[Device, int] = {"cuda": 3, "cpu": 6}
LONG_ENOUGH: Mapping[Device, float] = {"cuda": 0.005, "cpu": 0.25}
# A host round has to wait for its kernels, so longer calls get just one.
CHEAP_CALL_SECONDS = 1e-3
DIGITS_KEPT = 5


class Contender(Protocol):
    def own_job(self, job: Job) -> Job:
        """`job` as this side runs it."""


@dataclass
class _Run:
    """What one side has made of a case so far."""

    outcome: Measurement = field(default_factory=lambda: Measurement(status="ok"))
    rounds: list[Round] = field(default_factory=list)
    host_rounds: list[Round] = field(default_factory=list)

    @property
    def samples(self) -> list[float]:
        return [sample for burst in self.rounds for sample in burst.samples]


class WorkerPair:
    def __init__(
        self,
        sides: Mapping[SideName, Contender],
        subjects: Mapping[SideName, Subject],
        pool: Executor,
    ) -> None:
        self._sides, self._pool = sides, pool
        self._supervisors = {name: Supervisor(subjects[name]) for name in SIDES}
        self._runs: dict[SideName, _Run] = {}

    def close(self, *, keep_judges: bool = False) -> None:
        """What is measured next gets a fresh pair. Judges run no code under test, so may stay."""
        for supervisor in self._supervisors.values():
            supervisor.close(keep_judge=keep_judges)

    @property
    def files_used(self) -> dict[SideName, FilesUsed]:
        return {name: supervisor.files_used for name, supervisor in self._supervisors.items()}

    def prefetch(self, device: Device) -> None:
        for supervisor in self._supervisors.values():
            supervisor.prefetch(device)

    def expect(self, jobs: Sequence[Job]) -> None:
        for name, supervisor in self._supervisors.items():
            own = []
            for job in jobs:
                with suppress(CaseFailed):
                    own.append(self._sides[name].own_job(job))
            supervisor.expect(own)

    def measure(self, job: Job, log: CaseLog) -> None:
        """Adds a pair to `log`, or else the failure that prevented one."""
        seed = random.getrandbits(32)
        self._runs = {name: _Run() for name in SIDES}
        firsts = self._run(job, seed, SIDES, load_at_once=_may_load_at_once(job, log))
        if any(run.outcome.status == "oom" for run in self._runs.values()):
            firsts = self._run_in_turn(job, seed)
        base, head = (self._runs[name] for name in SIDES)
        if log.pairs and base.outcome.status != "ok":
            log.lost_pairs += 1  # a base that fails now and then must not hide a slower head
            return
        log.base, log.head = base.outcome, head.outcome
        if not log.failed:
            log.pairs.append(_pair(base, head, firsts))
        elif head.outcome.status == "ok" and head.samples:
            log.head = replace(head.outcome, samples=_shortened([median(head.samples)]))

    def _run_in_turn(self, job: Job, seed: int) -> list[SideName]:
        """For a case that does not fit twice: neither side is blamed for the other's tensors."""
        order = random.sample(SIDES, 2)
        for name in order:
            self._runs[name] = _Run()
            self._run(job, seed, [name])
        short = [name for name in SIDES if self._runs[name].outcome.status == "oom"]
        if len(short) == 1:
            self.close()  # an idle worker still holds its context and its cache
            self._runs[short[0]] = _Run()
            self._run(job, seed, short)
        return [order[0]] * 2 * MOST_BLOCKS[job.case.device]

    def _run(
        self, job: Job, seed: int, names: Sequence[SideName], *, load_at_once: bool = False
    ) -> list[SideName]:
        """Gives the side that went first in each round."""

        def load(name: SideName) -> None:
            own_job = self._sides[name].own_job(job)
            self._runs[name].outcome = self._supervisors[name].load(own_job, seed=seed)

        def time_device(name: SideName) -> None:
            self._runs[name].rounds.append(self._supervisors[name].round())

        def time_host(name: SideName) -> None:
            self._runs[name].host_rounds.append(self._supervisors[name].host_round())

        def finish(name: SideName) -> None:
            self._runs[name].outcome = self._supervisors[name].finish()

        self._each(random.sample(names, len(names)), load, at_once=load_at_once)
        device, firsts = job.case.device, list[SideName]()
        host_orders = []
        interpreted = any(self._runs[name].outcome.timer == "interpreter" for name in names)
        blocks = 1 if job.case.feature("timing") == SUSTAINED else MOST_BLOCKS[device]
        for block in range(0 if interpreted else blocks):
            order = random.sample(names, len(names))
            for turn in (order, order[::-1]):
                firsts.append(turn[0])
                self._each(turn, time_device)
            samples = [sample for name in names for sample in self._runs[name].samples]
            if not samples:
                break
            if device == "cuda" and (block == 0 or median(samples) < CHEAP_CALL_SECONDS):
                host_orders.append(order)
            if block + 1 >= FEWEST_BLOCKS and sum(samples) > LONG_ENOUGH[device] * len(names):
                break
        for order in host_orders:  # last, as they detach the profiler
            self._each(order, time_host)
        self._each(names, finish, at_once=True)
        return firsts

    def _each(
        self, names: Sequence[SideName], step: Callable[[SideName], None], *, at_once: bool = False
    ) -> None:
        """Takes a step on each side that has not failed yet."""

        def attempt(name: SideName) -> None:
            try:
                step(name)
            except CaseFailed as failure:
                self._runs[name].outcome = failure.measurement

        running = [name for name in names if self._runs[name].outcome.status == "ok"]
        list(self._pool.map(attempt, running) if at_once else map(attempt, running))


def _may_load_at_once(job: Job, log: CaseLog) -> bool:
    """An autotuner times kernels as it loads, and must have the card to itself."""
    if job.case.device == "cpu":
        return True
    if not (log.base and log.head):
        return False
    return not any(kernel.autotuned for kernel in (*log.base.kernels, *log.head.kernels))


def _pair(base: _Run, head: _Run, firsts: Sequence[SideName]) -> Pair:
    peaks = base.outcome.peak_bytes, head.outcome.peak_bytes
    readings = [burst.conditions for burst in (*base.rounds, *head.rounds)]
    return Pair(
        rounds=tuple(
            PairedRound(first=first, base=_shortened(old.samples), head=_shortened(new.samples))
            for first, old, new in zip(firsts, base.rounds, head.rounds, strict=False)
        ),
        # Host times are judged by their minima, so nothing else is kept.
        host_rounds=tuple(
            PairedRound(
                first=first,
                base=_shortened([min(old.samples)]),
                head=_shortened([min(new.samples)]),
            )
            for first, old, new in zip(
                firsts[::2], base.host_rounds, head.host_rounds, strict=False
            )
        ),
        peak_bytes=None if peaks[0] is None or peaks[1] is None else (peaks[0], peaks[1]),
        conditions=reduce(Conditions.worst, readings, Conditions()),
        figures=dict(_figures(base.outcome, head.outcome)),
        repeatable=(base.outcome.repeatable, head.outcome.repeatable),
    )


def _figures(base: Measurement, head: Measurement) -> Iterator[tuple[str, tuple[float, float]]]:
    for name, metric in METRICS.items():
        before, after = (_shortened(metric.values(side)) for side in (base, head))
        # A side with no `prepare` spends nothing on it, but one with no energy reading is unknown.
        is_known = before or after if metric.limit.red else before and after
        if is_known and not metric.samples:
            yield name, (sum(before), sum(after))


def _shortened(samples: Iterable[float]) -> tuple[float, ...]:
    """Rounded before anything is decided, so that a replay sees the very same numbers."""
    return tuple(significant(sample, DIGITS_KEPT) for sample in samples)
