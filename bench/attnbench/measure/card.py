"""The GPU as the driver sees it: which one, and in what state."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pynvml

from attnbench.measure.gpu_noise import POWER_CAP
from attnbench.measure.results import Conditions
from attnbench.measure.turn import Turn
from attnbench.workload.case import Device

# NVML's clock event bits, less those for idling and for clocks that were set on purpose.
THROTTLES = {
    0x04: POWER_CAP,
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "thermal (hardware)",
    0x80: "power brake",
}

# The process ids of our own workers that hold a context on the card.
own_workers: set[int] = set()
_turns: dict[str, Turn] = {}


@dataclass(frozen=True)
class Card:
    handle: Any
    uuid: str
    name: str
    driver: str


@cache
def find_card() -> Card | None:
    """The first visible GPU. Workers are given its UUID, so both sides mean the same card."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    try:
        pynvml.nvmlInit()
        if first.isdecimal():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(first)
        return Card(
            handle,
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            name=pynvml.nvmlDeviceGetName(handle),
            driver=pynvml.nvmlSystemGetDriverVersion(),
        )
    except pynvml.NVMLError:
        return None


def read_conditions() -> Conditions:
    card = find_card()
    if card is None:
        return Conditions()

    def read(query: Callable[..., Any], *arguments: int) -> Any:
        with suppress(pynvml.NVMLError):  # virtual GPUs lack some readings
            return query(card.handle, *arguments)

    reasons = read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
    # Counted, not matched: in a container the driver reports the host's process ids.
    processes = read(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()
    return Conditions(
        sm_mhz=read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        max_sm_mhz=read(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
        memory_mhz=read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        throttled=tuple(name for bit, name in THROTTLES.items() if reasons & bit),
        other_processes=max(0, len(processes) - len(own_workers)),
    )


class Watch:
    """The worst conditions seen so far."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.conditions = Conditions()

    def read(self) -> None:
        if self._device == "cuda":
            self.conditions = self.conditions.worst(read_conditions())


def gpu_turn() -> AbstractContextManager[None]:
    """Waits until no other attnbench run uses the card, and keeps it."""
    card = find_card()
    if card is None:
        return nullcontext()
    # Not TMPDIR, which schedulers set for each job: all users of the card must meet here.
    return _turns.setdefault(card.uuid, Turn(Path(f"/tmp/attnbench-{card.uuid}.lock")))
