"""A sweep once it has been read: its jobs and its gate's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.core.case import Case, Device
from attnbench.core.implementation import Implementation
from attnbench.core.results import Measurement, Result
from attnbench.core.spec import Definition
from attnbench.core.steps import Share
from attnbench.operators import built_in, operator_of
from attnbench.sweep.case import Pattern

DEFAULT_THRESHOLDS: dict[Device, float] = {"cuda": 0.02, "cpu": 0.10}
ONE_OFF = "one-off"  # the name of a sweep that has no file

Axes = Sequence[tuple[str, object]]  # what it has in a file's place, as they were given


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that it takes to measure one case."""

    sweep: str
    case: Case
    implementation: Implementation
    timeout: float = 60.0
    definition: Definition | None = None  # of its operator, if that is a user's
    layers: int | None = None  # of its model, that the case stands for
    shares: tuple[Share, ...] = ()  # several, if the model's workloads give it the same case

    @property
    def key(self) -> tuple[str, str]:
        """What its results are filed under."""
        return self.sweep, self.case.id

    @property
    def modules(self) -> set[str]:
        """Those that it names: the implementation's, and a mask's or a score function's."""
        functions = self.case.functions.values()
        return {self.implementation.subject_module, *(each.partition(":")[0] for each in functions)}

    @property
    def name(self) -> str:
        return f"{self.sweep}/{self.case.id}"

    def result(self, measurement: Measurement) -> Result:
        case, operator, seen = self.case, operator_of(self.case), measurement.seen
        cost = operator.model_cost(case, self.implementation.algorithm, measurement.tiles)
        fields: dict[str, Any] = {
            **vars(measurement),
            "sweep": self.sweep,
            "case": case,
            "layers": self.layers,
            "shares": self.shares,
            "flops": operator.flops(case, seen),
            "bytes": cost.hbm_bytes if cost else operator.least_bytes(case, seen),
            "bytes_source": "model" if cost else "minimum",
        }
        return Result(**fields)


UNBOUNDED = ("removed", "new", "repeatable")  # what is accepted whole, with no `up_to`


@dataclass(frozen=True, kw_only=True)
class Accept:
    match: Pattern
    metric: str  # a metric's name, or one of `UNBOUNDED`
    up_to: float | None  # 0.08 for 8%; None for those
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
    implementations: Mapping[str, Implementation]  # the file's own
    jobs: tuple[Job, ...]
    gate: GateSettings
    files: tuple[Path, ...] = ()  # that its axes name: captures, lengths and models' configs
    baseline: str | None = None  # the implementation that speed-ups are over
    arguments: tuple[str, ...] = ()  # a one-off's axes, as the command line takes them
    takes_all_comers: bool = False  # it names no `impl`, so each installed one is tried

    def entry_for(self, case: Case) -> Implementation | None:
        """A user's name wins over a built-in one, so that a new built-in never breaks a sweep."""
        return self.implementations.get(case.impl) or built_in(case)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """Every file that was read to make it."""
        return self.files if self.arguments else (self.path, *self.files)
