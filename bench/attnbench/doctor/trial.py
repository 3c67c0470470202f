"""The doctor's measurements: one run of `flash`, and the baseline in fresh processes."""

import random
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from attnbench.core.case import Device
from attnbench.core.results import Conditions, Measurement, Timer
from attnbench.doctor.findings import Noise
from attnbench.measure.supervisor import Supervisor
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

PROCESSES = 3
ROUNDS = 4
# Short kernels are noisier than long ones, so one of each is timed.
LENGTHS: dict[Device, tuple[int, ...]] = {"cuda": (256, 4096), "cpu": (128, 512)}


@dataclass(frozen=True, kw_only=True)
class Trial:
    flash: Measurement
    timer: Timer | None
    noises: tuple[Noise, ...]
    conditions: Conditions


def run_trial(device: Device) -> Trial:
    """Raises `CaseFailed` if not even the baseline runs."""
    with ExitStack() as stack:
        supervisors = [stack.enter_context(Supervisor(Subject())) for _ in range(PROCESSES)]
        for supervisor in supervisors:
            supervisor.prefetch(device)
        noises, conditions = [], Conditions()
        for seq_len in LENGTHS[device]:
            job = _job(DEFAULT_OPERATOR.baselines[0], device, seq_len)
            timer, *_ = [supervisor.load(job, seed=0).timer for supervisor in supervisors]
            samples: dict[Supervisor, list[float]] = {one: [] for one in supervisors}
            for _ in range(ROUNDS):
                # In random order, as in the gate, so that drift falls on all alike.
                for supervisor in random.sample(supervisors, PROCESSES):
                    burst = supervisor.round()
                    samples[supervisor] += burst.samples
                    conditions = conditions.worst(burst.conditions)
            for supervisor in supervisors:
                supervisor.finish()
            noises.append(Noise(id=job.case.id, seconds=tuple(map(median, samples.values()))))
        flash = supervisors[0].measure(_job("flash", device, LENGTHS[device][0]), quick=True)
    return Trial(flash=flash, timer=timer, noises=tuple(noises), conditions=conditions)


def _job(impl: str, device: Device, seq_len: int) -> Job:
    point = {"seq_len": seq_len, "head_dim": 128, "heads": 8 if device == "cuda" else 2}
    case = DEFAULT_OPERATOR.make_case(point, device, impl, knobs={})
    return Job(sweep="doctor", case=case, implementation=DEFAULT_OPERATOR.implementations[impl])
