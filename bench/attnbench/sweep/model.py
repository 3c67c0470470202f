"""A sweep once it has been read: its jobs and its gate's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from attnbench.implementations import Implementation
from attnbench.workload.case import Case, Device, KnobValue

DEFAULT_THRESHOLDS: dict[Device, float] = {"cuda": 0.02, "cpu": 0.10}


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that it takes to measure one case."""

    sweep: str
    case: Case
    implementation: Implementation
    timeout: float = 60.0

    @property
    def key(self) -> tuple[str, str]:
        """What its results are filed under."""
        return self.sweep, self.case.id

    @property
    def name(self) -> str:
        return f"{self.sweep}/{self.case.id}"


def axis_values(case: Case) -> dict[str, KnobValue | None]:
    """The case's values, by the lower-case names that a matrix gives its axes."""
    return {**vars(case), "pass": case.pass_, **{name.lower(): value for name, value in case.knobs}}


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """Matches a case whose value on each of these axes is one of those listed."""

    axes: Mapping[str, tuple[KnobValue | None, ...]]

    def matches(self, case: Case) -> bool:
        values = axis_values(case)
        return all(values.get(axis) in wanted for axis, wanted in self.axes.items())


@dataclass(frozen=True, kw_only=True)
class Accept:
    match: Pattern
    metric: Literal["time", "memory", "host", "removed"]
    up_to: float | None  # 0.08 for 8%; None for `removed`
    reason: str


@dataclass(frozen=True, kw_only=True)
class GateSettings:
    enabled: bool
    threshold: float  # 0.02 for 2%
    accept: tuple[Accept, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Sweep:
    name: str
    path: Path
    device: Device  # `any` is already resolved
    implementations: Mapping[str, Implementation]  # the built-in ones and the file's own
    jobs: tuple[Job, ...]
    gate: GateSettings
