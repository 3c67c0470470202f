"""Which worker runs a job. No two people's code shares one, and the judge has its own."""

from collections.abc import Iterable

from attnbench.core.case import Device
from attnbench.measure.card import room_for_workers
from attnbench.measure.process import WorkerProcess, start_nursery
from attnbench.operators import built_in
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

JUDGE = "the judge"
MOST_ON_A_CPU = 12


def owner_of(job: Job) -> str:
    """A user's function, or a built-in one's library."""
    entry, listed = job.implementation, built_in(job.case)
    if not listed or listed.target != entry.target:
        return entry.target
    return entry.subject_module.partition(".")[0]


class Workers:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._workers: dict[tuple[Device, str], WorkerProcess] = {}  # the last used comes last

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].kill()

    def prefetch(self, device: Device) -> None:
        start_nursery(self._subject, device)

    def ready_for(self, device: Device, owner: str, soon: Iterable[str] = ()) -> WorkerProcess:
        """If it has to be started, so do those that are needed `soon`: a GPU is slow to start."""
        room = MOST_ON_A_CPU if device == "cpu" else room_for_workers(self._subject.card)
        if room == 1:
            owner = JUDGE
        worker = self._take(device, owner)
        if not worker.attached:
            wanted = [*dict.fromkeys([JUDGE, owner, *soon])][:room]
            starting = {name: self._take(device, name) for name in wanted}
            here = [key for key in self._workers if key[0] == device and key[1] != JUDGE]
            for key in here[: max(len(here) + 1 - room, 0)]:
                self._workers.pop(key).kill()
            for name, each in starting.items():
                each.begin_attaching(to_time=name != JUDGE)
            for each in starting.values():
                each.attach()
        return worker

    def _take(self, device: Device, owner: str) -> WorkerProcess:
        worker = self._workers.pop((device, owner), None)
        if not (worker and worker.alive):
            worker = WorkerProcess(self._subject, device)
        self._workers[device, owner] = worker
        return worker
