"""A measurement beside the work that it stands for, and the rates that follow."""

from dataclasses import dataclass
from typing import Literal

from attnbench.measure.results import Measurement
from attnbench.sweep.model import Job
from attnbench.traffic.io_model import model_cost
from attnbench.workload.case import Case
from attnbench.workload.counts import least_bytes, useful_flops

BytesSource = Literal["counters", "model", "minimum"]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    sweep: str
    case: Case
    measurement: Measurement
    flops: int
    bytes: int
    bytes_source: BytesSource

    @classmethod
    def of(cls, job: Job, measurement: Measurement) -> "Outcome":
        cost = model_cost(job.case, job.implementation.algorithm, measurement.tiles)
        return cls(
            sweep=job.sweep,
            case=job.case,
            measurement=measurement,
            flops=useful_flops(job.case, measurement.seen),
            bytes=cost.hbm_bytes if cost else least_bytes(job.case, measurement.seen),
            bytes_source="model" if cost else "minimum",
        )

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.bytes)

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.flops)

    def _rate(self, work: int) -> float | None:
        seconds = self.measurement.seconds
        return work / seconds if seconds and self.measurement.timer != "interpreter" else None
