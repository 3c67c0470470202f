"""Which worker runs a job.

Implementations share one for each device, until one of them changes a process-wide setting. That
worker is then its own, and the others get a fresh one.
"""

from attnbench.core.case import Device
from attnbench.core.results import CaseFailed
from attnbench.measure.process import START_TIMEOUT, WorkerProcess
from attnbench.project.subject import Subject

MOST_KEPT_APART = 4  # each holds a CUDA context

Owner = str | None  # an implementation's "module:function"; None for the harness's own work


class Workers:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._shared: dict[Device, WorkerProcess] = {}
        self._last_user: dict[Device, Owner] = {}
        self._apart: dict[tuple[Device, Owner], WorkerProcess] = {}

    def close(self) -> None:
        for workers in (self._shared, self._apart):
            while workers:
                workers.popitem()[1].kill()

    def prefetch(self, device: Device) -> WorkerProcess:
        if device not in self._shared or not self._shared[device].alive:
            self._shared[device] = WorkerProcess(self._subject, device)
            self._last_user.pop(device, None)
        return self._shared[device]

    def ready_for(self, device: Device, owner: Owner) -> WorkerProcess:
        if (own := self._apart.get((device, owner))) and own.alive:
            return own
        worker = self.prefetch(device)
        if self._last_user.get(device, owner) != owner and _settings_changed(worker):
            self._apart[device, self._last_user[device]] = self._shared.pop(device)
            if len(self._apart) > MOST_KEPT_APART:
                self._apart.pop(next(iter(self._apart))).kill()
            worker = self.prefetch(device)
        worker.attach()
        self._last_user[device] = owner
        return worker


def _settings_changed(worker: WorkerProcess) -> bool:
    try:
        return bool(worker.request("settings_changed", timeout=START_TIMEOUT))
    except CaseFailed:
        return True
