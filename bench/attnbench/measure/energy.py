"""The card's mean power over a stretch of time, from its energy counter."""

import time


class PowerMeter:
    """The counter moves in steps, up to 100 ms apart, so only the time between steps counts."""

    def __init__(self, *, after_seconds: float) -> None:
        self._start = time.monotonic() + after_seconds
        self._latest: float | None = None
        self._steps: list[tuple[float, float]] = []

    def add(self, joules: float | None, now: float) -> None:
        if joules is None:
            return
        if self._latest not in (None, joules) and now >= self._start:
            self._steps.append((now, joules))
        self._latest = joules

    @property
    def watts(self) -> float | None:
        if len(self._steps) < 2:
            return None
        (began, before), (ended, after) = self._steps[0], self._steps[-1]
        return (after - before) / (ended - began) if after > before else None
