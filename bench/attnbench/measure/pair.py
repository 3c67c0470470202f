"""A fresh worker for each side, and how the two measure one case."""

import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, Self

from attnbench.core.case import SUSTAINED, Device
from attnbench.core.pairs import SIDES, SideName
from attnbench.core.results import CaseFailed, Measurement, Round
from attnbench.measure.card import gpu_turn
from attnbench.measure.supervisor import Supervisor
from attnbench.project.subject import FilesUsed, Subject
from attnbench.sweep.model import Job

# Rounds come in blocks of two, each side going first in one. Short calls are the noisy ones and
# also the cheap ones, so they get more blocks, until each side has been timed for long enough.
FEWEST_BLOCKS = 2
MOST_BLOCKS: Mapping[Device, int] = {"cuda": 3, "cpu": 6}
LONG_ENOUGH: Mapping[Device, float] = {"cuda": 0.005, "cpu": 0.25}
# A host round has to wait for its kernels, so longer calls get just one.
CHEAP_CALL_SECONDS = 1e-3

OwnJob = Callable[[Job], Job]  # a job as one side runs it


@dataclass
class SideRun:
    """What one side has made of a case so far."""

    outcome: Measurement = field(default_factory=lambda: Measurement(status="ok"))
    rounds: list[Round] = field(default_factory=list)
    host_rounds: list[Round] = field(default_factory=list)

    @property
    def samples(self) -> list[float]:
        return [sample for burst in self.rounds for sample in burst.samples]


class Turns(NamedTuple):
    base: SideRun
    head: SideRun
    firsts: Sequence[SideName]  # the side that went first in each round


class WorkerPair:
    def __init__(
        self, sides: Mapping[SideName, OwnJob], subjects: Mapping[SideName, Subject]
    ) -> None:
        self._sides, self._pool, self._turn = sides, ThreadPoolExecutor(len(SIDES)), ExitStack()
        self._supervisors = {name: Supervisor(subjects[name]) for name in SIDES}
        self._runs: dict[SideName, SideRun] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Workers are killed before the pool is joined, or Ctrl-C would wait for a hung kernel.
        with self._pool, self._turn:
            self.close()

    def close(self, *, keep_judges: bool = False) -> None:
        """What is measured next gets a fresh pair. Judges run no code under test, so may stay."""
        for supervisor in self._supervisors.values():
            supervisor.close(keep_judge=keep_judges)

    @property
    def files_used(self) -> dict[SideName, FilesUsed]:
        return {name: supervisor.files_used for name, supervisor in self._supervisors.items()}

    def take_the_card(self) -> None:
        """For as long as it lasts, so that no other run comes between two pairs."""
        for supervisor in self._supervisors.values():
            supervisor.prefetch("cuda")
        self._turn.enter_context(gpu_turn(supervisor.subject.card))

    def expect(self, jobs: Sequence[Job]) -> None:
        for name, supervisor in self._supervisors.items():
            own = []
            for job in jobs:
                with suppress(CaseFailed):
                    own.append(self._sides[name](job))
            supervisor.expect(own)

    def measure(self, job: Job, earlier: Sequence[Measurement | None]) -> Turns:
        """`earlier` is what each side made of it in the pair before."""
        seed = random.getrandbits(32)
        self._runs = {name: SideRun() for name in SIDES}
        firsts = self._run(job, seed, SIDES, load_at_once=_may_load_at_once(job, earlier))
        if any(run.outcome.status == "oom" for run in self._runs.values()):
            firsts = self._run_in_turn(job, seed)
        return Turns(self._runs["base"], self._runs["head"], firsts)

    def _run_in_turn(self, job: Job, seed: int) -> list[SideName]:
        """For a case that does not fit twice: neither side is blamed for the other's tensors."""
        order = random.sample(SIDES, 2)
        for name in order:
            self._runs[name] = SideRun()
            self._run(job, seed, [name])
        short = [name for name in SIDES if self._runs[name].outcome.status == "oom"]
        if len(short) == 1:
            self.close()  # an idle worker still holds its context and its cache
            self._runs[short[0]] = SideRun()
            self._run(job, seed, short)
        return [order[0]] * 2 * MOST_BLOCKS[job.case.device]

    def _run(
        self, job: Job, seed: int, names: Sequence[SideName], *, load_at_once: bool = False
    ) -> list[SideName]:
        """Gives the side that went first in each round."""

        def load(name: SideName) -> None:
            own_job = self._sides[name](job)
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


def _may_load_at_once(job: Job, earlier: Sequence[Measurement | None]) -> bool:
    """An autotuner times kernels as it loads, and must have the card to itself."""
    if job.case.device == "cpu":
        return True
    return all(side and not any(kernel.autotuned for kernel in side.kernels) for side in earlier)
