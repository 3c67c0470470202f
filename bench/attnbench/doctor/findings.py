"""What the doctor concludes from what it saw. Nothing here touches the machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from attnbench.core.results import Conditions, Environment, Measurement
from attnbench.measure.gpu_noise import POWER_CAP, is_held_down
from attnbench.text import units

# "warn" costs a feature or some precision. After a "fail", no time can be believed.
Level = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    name: str
    level: Level
    detail: str


@dataclass(frozen=True, kw_only=True)
class Noise:
    """One case, timed in several fresh processes."""

    id: str
    seconds: tuple[float, ...]  # each process's median

    @property
    def spread(self) -> float:
        return (max(self.seconds) - min(self.seconds)) / median(self.seconds)


def gpu_finding(environment: Environment, card_name: str | None) -> Finding:
    """`card_name` is what the driver shows, whether or not torch can use it."""
    if environment.gpu:
        return Finding("gpu", "ok", f"{environment.gpu}, driver {environment.driver}")
    if card_name:
        why = f"torch {environment.torch} is built without CUDA, so it cannot use the {card_name}"
    else:
        why = "no NVIDIA driver, or no visible device (see CUDA_VISIBLE_DEVICES)"
    return Finding("gpu", "warn", f"{why}: only CPU sweeps run, on the {environment.cpu}")


def versions_finding(environment: Environment) -> Finding:
    names = ("python", "torch", "triton", "cuda", "cudnn")
    found = {name: version for name in names if (version := getattr(environment, name))}
    listed = ", ".join(f"{name} {version}" for name, version in found.items())
    if missing := [name for name in ("torch", "triton") if name not in found]:
        level: Level = "fail" if "torch" in missing else "warn"
        return Finding("versions", level, f"{listed}; install {' and '.join(missing)}")
    return Finding("versions", "ok", listed)


def kernel_finding(flash: Measurement) -> Finding:
    if flash.status != "ok":
        return Finding("kernel", "warn", f"flash does not run: {flash.status}: {flash.reason}")
    where = ", in Triton's interpreter (checked, not timed)" if flash.timer == "interpreter" else ""
    return Finding("kernel", "ok", f"flash takes the {flash.backend or 'default'} path{where}")


def timer_finding(timer: str | None) -> Finding:
    if timer == "events":
        detail = (
            "CUPTI is not usable, so CUDA events stand in and add microseconds to every time: "
            "stop other profilers, and unset ATTNBENCH_TIMER"
        )
        return Finding("timer", "warn", detail)
    return Finding("timer", "ok", "CUPTI" if timer == "cupti" else "the host's clock")


def card_findings(conditions: Conditions) -> list[Finding]:
    return [_processes_finding(conditions), _clocks_finding(conditions)]


def _processes_finding(conditions: Conditions) -> Finding:
    if others := conditions.other_processes:
        advice = "stop them, or pick a card with CUDA_VISIBLE_DEVICES"
        return Finding("processes", "fail", f"{others} more on the card: {advice}")
    if "processes" in conditions.unknown:
        return Finding("processes", "warn", "unknown: the driver does not say who uses the card")
    return Finding("processes", "ok", "no others")


def _clocks_finding(conditions: Conditions) -> Finding:
    clocks = "not reported by the driver"
    if conditions.sm_mhz:
        clocks = f"{conditions.sm_mhz} of {conditions.max_sm_mhz or 'unknown'} MHz at the lowest"
    if conditions.throttled == (POWER_CAP,) and not is_held_down(conditions):
        return Finding("clocks", "warn", f"{clocks}, at the power cap, as is usual under load")
    if conditions.throttled:
        why = " and ".join(conditions.throttled)
        return Finding("clocks", "fail", f"{clocks}, held down by {why}: check cooling and power")
    if "throttling" in conditions.unknown:
        return Finding("clocks", "warn", f"{clocks}; whether they are throttled is unknown")
    return Finding("clocks", "ok", f"{clocks}, not throttled")


def cpu_finding(busy: str | None) -> Finding:
    return (
        Finding("cpu", "warn", busy) if busy else Finding("cpu", "ok", "not busy with other work")
    )


def noise_finding(noises: Sequence[Noise], threshold: float) -> Finding:
    spreads = " and ".join(
        f"{noise.spread:.2%} at {units.seconds(median(noise.seconds))}" for noise in noises
    )
    detail = f"the same code in {len(noises[0].seconds)} fresh processes differs by {spreads}"
    if any(noise.spread > threshold for noise in noises):
        advice = f"over the gate's default {threshold:.0%}, so gates will be slow or inconclusive"
        return Finding("noise floor", "warn", f"{detail}: {advice}")
    return Finding("noise floor", "ok", detail)
