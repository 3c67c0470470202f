"""`attnbench.run`, and the measuring behind it and behind the command of that name."""

import os
import shlex
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from attnbench.api.functions import Functions
from attnbench.api.results import Results
from attnbench.api.saving import Saving
from attnbench.core.caller import Caller, read_torch
from attnbench.core.errors import AttnbenchError, UsageError, print_warning
from attnbench.core.results import Ceilings, Result
from attnbench.measure.cpu_load import CpuLoad
from attnbench.measure.environment import probe_environment, require_torch
from attnbench.measure.process import start_nursery
from attnbench.measure.spread import count_cards, on_each_card
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.work_tree import (
    NO_GPU,
    can_run,
    configs_folder,
    load_sweeps,
    work_tree_subject,
)
from attnbench.operators import operator_of
from attnbench.project.config import find_project
from attnbench.project.overwriting import files_read
from attnbench.project.subject import Subject
from attnbench.store.saved_runs import SavedRun, write_document
from attnbench.sweep.model import Axes, Job, Sweep
from attnbench.sweep.select import Shard, all_sweeps, select_jobs


def run(
    *sweeps: str | os.PathLike[str],
    cases: str | Iterable[str] = (),
    shard: str | None = None,
    gpus: Literal["all"] | None = None,
    **axes: object,
) -> Results:
    """Measures sweeps, or every combination of `axes`, in a worker process.

    >>> run(impl=[my_function, "sdpa"], N=[1024, 4096], d=128, causal=True)
    >>> run("configs/prefill.yaml", cases="flash/*")

    An axis takes a value or a list of them, spelt as in a sweep; `pass` is written `pass_`. `impl`,
    `mask` and `score` also take functions, and `op` a class. `cases` are globs over ids, and
    `shard` is "K/N".

    A case that fails is a row with its status and its reason. Bad arguments raise `UsageError`.
    Whatever exception ends a run, Ctrl-C included, has the finished cases as its `results`.
    """
    for sweep in sweeps:
        if not isinstance(sweep, str | os.PathLike):
            raise UsageError(f"{sweep!r} is no sweep's name or path. Give functions as impl=[...]")
    measuring = Run(
        [os.path.expanduser(sweep) for sweep in sweeps],  # noqa: PTH111 (a name stays as typed)
        [(key.removesuffix("_"), value) for key, value in axes.items()],
        case_globs=[cases] if isinstance(cases, str) else list(cases),
        shard=Shard.parse(shard) if shard else None,
        gpus=gpus,
        note=print_warning,
        search_path=tuple(str(Path(folder).absolute()) for folder in sys.path),
    )
    if not measuring.jobs:
        raise UsageError("no case is selected (`attnbench plan` lists them)")
    measuring.take_callers_state()
    saving = Saving()
    try:
        measuring.measure(saving)
        results = measuring.results
    except BaseException as stop:
        vars(stop)["results"] = results = measuring.results
        saving.finish(results)
        if saving.spare:
            stop.add_note(f"The finished cases are in attnbench.load({str(saving.spare)!r})")
        raise
    saving.drop_spare()
    return results


class Run:
    """Its `results` hold what has been measured, even if `measure` was interrupted."""

    def __init__(
        self,
        names: Sequence[str],
        axes: Axes,
        *,
        case_globs: Sequence[str],
        shard: Shard | None,
        gpus: str | None,
        note: Callable[[str], None],
        search_path: tuple[str, ...] = (),
    ) -> None:
        require_torch()
        self._shard, self._note = shard, note
        self._search_path = search_path
        self._caller = Caller()
        self._functions = Functions(axes)
        self._project = find_project()
        caller = Subject(functions=tuple(self._functions.sent.items()), search_path=search_path)
        self._sweeps = load_sweeps(names, self._project, self._functions.axes, caller=caller)
        if not names and not axes:
            if left_out := [sweep.name for sweep in self._sweeps if not can_run(sweep.device)]:
                note(f"No usable GPU, so these sweeps are left out: {', '.join(left_out)}")
            self._sweeps = [sweep for sweep in self._sweeps if can_run(sweep.device)]
        if axes and "device" not in dict(axes) and not can_run("cuda"):
            note("No usable GPU, so this runs on the CPU: N=256 takes seconds, and N=4k minutes.")
        self.jobs = select_jobs(self._sweeps, case_globs=case_globs, shard=shard)
        self._cards = count_cards(gpus)
        self._done: dict[tuple[str, str], Result] = {}
        self._ceilings: dict[str, Ceilings] = {}

    @property
    def inputs(self) -> list[Path]:
        return files_read(self._sweeps, self._project)

    def take_callers_state(self) -> None:
        """Has the workers run this process's functions as it would run them itself."""
        from attnbench.api.module_state import changes_since_import
        from attnbench.measure.sending import pickled

        for device in {job.case.device for job in self.jobs if can_run(job.case.device)}:
            start_nursery(Subject(), device)
        survey = self._functions.survey
        for job in self.jobs:
            is_built_in = job.implementation in operator_of(job.case).implementations.values()
            survey.follow(
                job.modules - ({job.implementation.subject_module} if is_built_in else set())
            )
        if changes := changes_since_import(survey):
            names = dict.fromkeys(f"{path[0]}.{path[1]}" for path, _ in changes)
            self._note(f"Taken from this process, as a fresh import differs: {', '.join(names)}")
        settings, modes = read_torch()
        self._caller = Caller(settings=settings, modes=modes, changes=pickled(changes))

    def measure(self, saving: Saving, on_job: Callable[[Job], None] = lambda job: None) -> None:
        load, one_at_a_time = CpuLoad(), threading.Lock()

        def tell(job: Job) -> None:
            """Of a job that starts, and again when it has ended."""
            with one_at_a_time:
                if job.key in self._done:
                    saving.add(self._document_of([job]))
                else:
                    on_job(job)

        with work_tree_subject(self._project, self._sweeps) as subject:
            sent = tuple(self._functions.sent.items())
            subject = replace(
                subject, functions=sent, search_path=self._search_path, caller=self._caller
            )
            spread = [job for job in self.jobs if self._cards > 1 and job.case.device == "cuda"]
            # The CPU's cases are never spread, and go first: the cards' workers would disturb them.
            rest = [job for job in self.jobs if not (spread and job.case.device == "cuda")]
            self._drain(subject, _by_problem(rest), tell)
            queue = _by_problem(spread)
            if cards := min(self._cards, len(queue)):
                on_each_card(cards, lambda n: self._drain(replace(subject, card=n), queue, tell))
        if busy := load.warning():
            self._note(busy)

    @property
    def results(self) -> Results:
        return Results(self._document_of(self.jobs), self.inputs)

    def _document_of(self, jobs: Sequence[Job]) -> dict[str, Any]:
        sweeps = {sweep.name: sweep for sweep in self._sweeps}
        words = {name: self._words_for(sweeps[name]) for name in {job.sweep for job in jobs}}
        cases = [
            replace(self._done[job.key], command=_command(words[job.sweep], job))
            for job in jobs
            if job.key in self._done
        ]
        is_open = any(sweep.takes_all_comers for sweep in self._sweeps)
        kept = list(_without_bystanders(cases)) if is_open else cases
        listed = {each.case.id for each in kept}
        saved = SavedRun(
            complete=len(cases) == len(self.jobs),
            shard=str(self._shard) if self._shard else None,
            environment=probe_environment(),
            ceilings=self._ceilings,
            baselines={name: sweep.baseline for name, sweep in sweeps.items() if sweep.baseline},
            left_out=sorted({each.case.id for each in cases} - listed),
            cases=kept,
        )
        return write_document(saved)

    def _drain(
        self, subject: Subject, queue: deque[list[Job]], tell: Callable[[Job], None]
    ) -> None:
        devices = set()
        with Supervisor(subject) as supervisor:
            if subject.card == 0:  # the cards share the compilers' caches
                upcoming = [job for jobs in queue.copy() for job in jobs]
                supervisor.expect(job for job in upcoming if can_run(job.case.device))
            for job in _taken_from(queue):
                tell(job)
                device = job.case.device
                result = job.result(supervisor.measure(job) if can_run(device) else NO_GPU)
                self._done[job.key] = replace(
                    result, card=subject.card if device == "cuda" else None
                )
                tell(job)
                devices |= {device} if result.speed else set()
            # Taken last, as they heat the card.
            for device in sorted(devices - self._ceilings.keys()):
                try:
                    self._ceilings[device] = supervisor.ceilings(device)
                except AttnbenchError as error:
                    self._note(str(error))

    def _words_for(self, sweep: Sweep) -> Sequence[str]:
        """What names the sweep on a command line, if anything can."""
        if sweep.arguments:
            return () if self._functions.sent else sweep.arguments
        known = [path.resolve() for path in all_sweeps(configs_folder(self._project))]
        first = next((path for path in known if path.stem == sweep.name), None)
        return [sweep.name if first == sweep.path.resolve() else str(sweep.path)]


def _by_problem(jobs: Sequence[Job]) -> deque[list[Job]]:
    """Peers are taken together, so that they meet one card in one state."""
    return deque(list(peers) for _, peers in groupby(jobs, lambda j: (j.sweep, j.case.problem)))


def _taken_from(queue: deque[list[Job]]) -> Iterator[Job]:
    with suppress(IndexError):
        while True:
            yield from queue.popleft()


def _command(words: Sequence[str], job: Job) -> str | None:
    return shlex.join(["attnbench", "run", *words, "--case", job.case.id]) if words else None


def _without_bystanders(cases: Sequence[Result]) -> Iterator[Result]:
    """Nobody asked for those that skip a problem. If all do, their reasons are the answer."""
    for _, group in groupby(cases, lambda each: each.case.problem):
        peers = list(group)
        yield from [each for each in peers if each.status != "skipped"] or peers
