"""How busy other programs kept this machine's CPUs, which CPU times and host times depend on."""

import os
import time
from contextlib import suppress

import psutil

BUSY = 0.3  # of the CPUs that we may run on
_SHORTEST_WATCH = 0.5  # seconds; the kernel counts in hundredths


class CpuLoad:
    """Watches from when it is made."""

    def __init__(self) -> None:
        self._cpus = os.sched_getaffinity(0)
        self._started, self._others_before = time.monotonic(), self._others_seconds()

    def warning(self) -> str | None:
        seconds = time.monotonic() - self._started
        share = (self._others_seconds() - self._others_before) / seconds / len(self._cpus)
        if seconds < _SHORTEST_WATCH or share < BUSY:
            return None
        return (
            f"Other programs used {min(share, 1):.0%} of the CPUs meanwhile, "
            "so CPU times and host times may be too long."
        )

    def _others_seconds(self) -> float:
        ours = [each for at, each in enumerate(psutil.cpu_times(percpu=True)) if at in self._cpus]
        return sum(each.user + each.nice + each.system for each in ours) - our_seconds()


def our_seconds() -> float:
    """The CPU time of this process and of all that it has started, running or ended."""
    seconds, this = 0.0, psutil.Process()
    # Parents last: the time of a child that ends meanwhile goes to its parent.
    for process in reversed([this, *this.children(recursive=True)]):
        with suppress(psutil.Error):
            spent = process.cpu_times()
            seconds += spent.user + spent.system + spent.children_user + spent.children_system
    return seconds
