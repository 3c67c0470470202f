"""The GPUs as the driver sees them: which ones, and in what state."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pynvml

from attnbench.core.case import Device
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import Conditions
from attnbench.measure import cuda_device
from attnbench.measure.energy import PowerMeter
from attnbench.measure.gpu_noise import POWER_CAP, is_too_slow
from attnbench.measure.turn import Turn

# NVML's clock event bits, less those for idling and for clocks that were set on purpose.
THROTTLES = {
    0x04: POWER_CAP,
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "thermal (hardware)",
    0x80: "power brake",
}

CUDA_START_TIMEOUT = 120
BYTES_A_WORKER, FEWEST_WORKERS = 6 * 2**30, 3  # an idle one holds about an eighth of that

# For each card, our own workers that hold a context on it.
own_workers: defaultdict[int, set[object]] = defaultdict(set)
_turns: dict[str, Turn] = {}


@dataclass(frozen=True)
class Card:
    handle: Any
    uuid: str
    name: str
    driver: str


@cache
def find_cards() -> tuple[Card, ...]:
    """In torch's order. Workers are given a card's UUID, so both sides mean the same one."""
    try:
        pynvml.nvmlInit()
        return tuple(
            Card(
                handle,
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                name=pynvml.nvmlDeviceGetName(handle),
                driver=pynvml.nvmlSystemGetDriverVersion(),
            )
            for handle in _only_card() or _in_cudas_order()
        )
    except pynvml.NVMLError:
        return ()


def find_card(index: int = 0) -> Card | None:
    return next(iter(find_cards()[index:]), None)


def _only_card() -> list[Any]:
    """The usual case, which is worth telling without the second that CUDA takes to start."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0") != "0" or pynvml.nvmlDeviceGetCount() != 1:
        return []
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    is_sliced, _ = _ask(pynvml.nvmlDeviceGetMigMode, handle) or (False, False)
    return [] if is_sliced else [handle]


def _in_cudas_order() -> list[Any]:
    """Only CUDA knows its order, which is not NVML's, and all that CUDA_VISIBLE_DEVICES may say."""
    # In a process of its own: one that has started CUDA cannot use it after a fork.
    command = [sys.executable, "-I", "-S", cuda_device.__file__]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=CUDA_START_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise AttnbenchError(f"CUDA did not start within {CUDA_START_TIMEOUT} s") from None
    by_uuid = pynvml.nvmlDeviceGetHandleByUUID
    return [_ask(by_uuid, f"GPU-{uuid}") or by_uuid(f"MIG-{uuid}") for uuid in done.stdout.split()]


def read_conditions(index: int = 0) -> Conditions:
    card = find_card(index)
    if card is None:
        return Conditions(unknown=("processes", "throttling"))
    handle = card.handle
    reasons, others = _clock_reasons(handle), _other_processes(handle, len(own_workers[index]))
    answers = {"processes": others, "throttling": reasons}
    reading = Conditions(
        sm_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        max_sm_mhz=_ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        throttled=tuple(name for bit, name in THROTTLES.items() if (reasons or 0) & bit),
        other_processes=others or 0,
        unknown=tuple(name for name, answer in answers.items() if answer is None),
    )
    stock = POWER_CAP in reading.throttled and _has_stock_power_limit(handle)
    return replace(reading, held_down=is_too_slow(reading, stock_power_limit=stock))


def _clock_reasons(handle: Any) -> int | None:
    # Drivers before 535 have only the second name, which CUDA 14 removes.
    for name in ("ClocksEventReasons", "ClocksThrottleReasons"):
        query = getattr(pynvml, f"nvmlDeviceGetCurrent{name}", None)
        if query and (reasons := _ask(query, handle)) is not None:
            return int(reasons)
    return None


def _other_processes(handle: Any, ours: int) -> int | None:
    # Counted, not matched: in a container the driver reports the host's process ids.
    processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if processes is None or (ours and not processes):  # it hides ours, so others too
        return None
    return max(0, len(processes) - ours)


def _has_stock_power_limit(handle: Any) -> bool:
    limit = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    stock = _ask(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle)
    return bool(limit and stock and limit >= stock)


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None if it is refused, as some queries are in containers, virtual GPUs and MIG slices."""
    with suppress(pynvml.NVMLError):
        return query(*arguments)


class Watch:
    """The worst conditions seen so far."""

    def __init__(self, device: Device, index: int, meter: PowerMeter | None = None) -> None:
        self._device, self._index, self._meter = device, index, meter
        self.conditions = Conditions()

    def read(self) -> None:
        if self._device != "cuda":
            return
        if self._meter and (card := find_card(self._index)):
            millijoules = _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, card.handle)
            self._meter.add(millijoules and millijoules / 1e3, time.monotonic())
        self.conditions = self.conditions.worst(read_conditions(self._index))


def room_for_workers(index: int = 0) -> int:
    """How many may hold a context on the card at once."""
    card = find_card(index)
    mode = card and _ask(pynvml.nvmlDeviceGetComputeMode, card.handle)
    if mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS:
        return 1
    memory = card and _ask(pynvml.nvmlDeviceGetMemoryInfo, card.handle)
    return max(int(memory.total // BYTES_A_WORKER) if memory else 0, FEWEST_WORKERS)


def gpu_turn(index: int = 0) -> AbstractContextManager[None]:
    """Waits until no other attnbench run uses the card, and keeps it."""
    card = find_card(index)
    if card is None:
        return nullcontext()
    # Not TMPDIR, which schedulers set for each job: all users of the card must meet here.
    return _turns.setdefault(card.uuid, Turn(Path(f"/tmp/attnbench-{card.uuid}.lock")))
