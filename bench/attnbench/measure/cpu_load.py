"""How busy other programs kept this machine's CPUs, which CPU times and host times depend on."""

import os
import time
from pathlib import Path

BUSY = 0.3  # of the CPUs that we may run on
_SHORTEST_WATCH = 0.5  # seconds; the kernel counts in hundredths
_COUNTS = Path("/proc/stat")


class CpuLoad:
    """Watches from when it is made. A worker's time counts as ours only once it has ended."""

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
        names, ticks = {f"cpu{number}" for number in self._cpus}, 0
        lines = _COUNTS.read_text().splitlines() if _COUNTS.exists() else []
        for name, *counts in map(str.split, filter(None, lines)):
            if name in names:
                ticks += sum(map(int, counts[:3]))  # user, nice and system
        ours = os.times()
        own = ours.user + ours.system + ours.children_user + ours.children_system
        return ticks / os.sysconf("SC_CLK_TCK") - own
