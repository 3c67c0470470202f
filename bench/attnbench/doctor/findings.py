"""What the doctor concludes from what it saw. Nothing here touches the machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from attnbench import units
from attnbench.measure.gpu_noise import POWER_CAP, is_held_down
from attnbench.measure.results import Conditions, Environment, Measurement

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
    others = conditions.other_processes
    shared = f"{others} more on the card: stop them, or pick a card with CUDA_VISIBLE_DEVICES"
    clocks = "not reported by the driver"
    if conditions.sm_mhz:
        clocks = f"{conditions.sm_mhz} of {conditions.max_sm_mhz} MHz at the lowest"
    throttled = f", held down by {' and '.join(conditions.throttled)}: check cooling and power"
    is_ordinary = conditions.throttled == (POWER_CAP,) and not is_held_down(conditions)
    return [
        Finding("processes", "fail", shared) if others else Finding("processes", "ok", "no others"),
        Finding("clocks", "warn" if is_ordinary else "fail", clocks + throttled)
        if conditions.throttled
        else Finding("clocks", "ok", f"{clocks}, not throttled"),
    ]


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
