"""A measurement beside the work that it stands for, and the rates that follow."""

from dataclasses import dataclass
from typing import Literal

from attnbench.measure.results import Measurement
from attnbench.sweep.model import Job
from attnbench.traffic.io_model import hbm_bytes
from attnbench.workload.case import Case
from attnbench.workload.counts import useful_flops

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
        algorithm = job.implementation.algorithm
        return cls(
            sweep=job.sweep,
            case=job.case,
            measurement=measurement,
            flops=useful_flops(job.case),
            bytes=hbm_bytes(job.case, algorithm, measurement.backend),
            bytes_source="model" if algorithm else "minimum",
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
