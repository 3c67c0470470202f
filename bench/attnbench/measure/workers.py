"""Which worker runs a job. No two implementations share one, and the judge has its own."""

from collections.abc import Callable, Iterable

from attnbench.core.case import Device
from attnbench.measure.card import room_for_workers
from attnbench.measure.process import WorkerProcess
from attnbench.operators import built_in
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

JUDGE = "the judge"
MOST_ON_A_CPU = 12

Key = tuple[Device, str]  # with the worker's owner


def owner_of(job: Job) -> str:
    """A user's function, or a built-in one's library."""
    entry, listed = job.implementation, built_in(job.case)
    if not listed or listed.target != entry.target:
        return entry.target
    return entry.subject_module.partition(".")[0]


class Workers:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._workers: dict[Key, WorkerProcess] = {}  # the last used comes last

    def close(self, *, keep_judge: bool = False) -> None:
        self._end(lambda key: not (keep_judge and key[1] == JUDGE))

    def runner(self, device: Device, owner: str, soon: Iterable[str] = ()) -> WorkerProcess:
        """If it has to be started, so do those that are needed `soon`: a GPU is slow to start."""
        if not self._is_alive(device, owner):
            room = self._room(device)
            wanted = [*dict.fromkeys([owner, JUDGE, *soon])][:room]
            others = [key for key in self._workers if key[0] == device and key[1] not in wanted]
            surplus = others[: max(len(others) + len(wanted) - room, 0)]
            self._end(surplus.__contains__)
            for name in wanted:
                self._take(device, name)
        worker = self._take(device, owner)
        worker.attach()
        return worker

    def judge(self, device: Device) -> WorkerProcess:
        """Once it is given, no worker is still starting, which would disturb a timing.

        On a card that admits only one process, the worker that is there must judge too.
        """
        here = [each for key, each in self._workers.items() if key[0] == device and each.alive]
        judge = here[0] if here and self._room(device) == 1 else self._take(device, JUDGE)
        for worker in (*here, judge):
            worker.attach()
        return judge

    def _room(self, device: Device) -> int:
        return MOST_ON_A_CPU if device == "cpu" else room_for_workers(self._subject.card)

    def _is_alive(self, device: Device, owner: str) -> bool:
        return (device, owner) in self._workers and self._workers[device, owner].alive

    def _take(self, device: Device, owner: str) -> WorkerProcess:
        worker = self._workers.pop((device, owner), None)
        if not (worker and worker.alive):
            worker = WorkerProcess(self._subject, device)
        self._workers[device, owner] = worker
        worker.begin_attaching("judge" if owner == JUDGE else "runner")
        return worker

    def _end(self, is_chosen: Callable[[Key], bool]) -> None:
        """Side by side, as a GPU is also slow to let go of one."""
        chosen = [self._workers.pop(key) for key in list(self._workers) if is_chosen(key)]
        for worker in chosen:
            worker.begin_ending()
        for worker in chosen:
            worker.kill()
