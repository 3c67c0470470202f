"""Choosing and watching a card, with stand-ins for NVML and for CUDA's driver."""

import subprocess
from types import SimpleNamespace
from uuid import UUID

import pynvml
import pytest

from attnbench.core.results import Conditions
from attnbench.measure import card
from attnbench.measure.gpu_noise import is_held_down

SLOW, FAST, SLICE = (str(UUID(bytes=letter * 16)) for letter in (b"s", b"f", b"m"))
NAMES = {f"GPU-{SLOW}": "Slow", f"GPU-{FAST}": "Fast", f"MIG-{SLICE}": "Fast MIG 1g.10gb"}
POWER_CAP, THERMAL = 0x04, 0x20

# Each letter of DEVICES is a device, whose UUID is that letter repeated.
CUDA = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return getenv("DEVICES") ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = strlen(getenv("DEVICES")); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid_v2(char *id, int n) { memset(id, getenv("DEVICES")[n], 16); return 0; }
"""


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture(scope="module")
def cuda_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=CUDA, text=True, check=True)
    return folder


@pytest.fixture
def nvml(monkeypatch, cuda_folder):
    """One healthy L4 by default. Setting an attribute changes the answer to that query."""
    fake = SimpleNamespace(
        NVMLError=pynvml.NVMLError,
        NVML_CLOCK_SM=pynvml.NVML_CLOCK_SM,
        NVML_CLOCK_MEM=pynvml.NVML_CLOCK_MEM,
        nvmlInit=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=list(NAMES).__getitem__,
        nvmlDeviceGetHandleByUUID=lambda uuid: uuid if uuid in NAMES else refuse(),
        nvmlDeviceGetUUID=str,
        nvmlDeviceGetName=NAMES.get,
        nvmlDeviceGetMigMode=refuse,
        nvmlDeviceGetClockInfo=lambda *_: 2040,
        nvmlDeviceGetMaxClockInfo=lambda *_: 2040,
        nvmlDeviceGetCurrentClocksEventReasons=lambda _: 0,
        nvmlDeviceGetComputeRunningProcesses=lambda _: ["ours"],
        nvmlDeviceGetEnforcedPowerLimit=lambda _: 72_000,
        nvmlDeviceGetPowerManagementDefaultLimit=lambda _: 72_000,
    )
    monkeypatch.setattr(card, "pynvml", fake)
    monkeypatch.setattr(card, "find_cards", card.find_cards.__wrapped__)
    monkeypatch.setattr(card, "own_workers", {0: {1}})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(cuda_folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return fake


def reading(nvml, mhz, reasons):
    nvml.nvmlDeviceGetClockInfo = lambda *_: mhz
    nvml.nvmlDeviceGetCurrentClocksEventReasons = lambda _: reasons
    return card.read_conditions()


@pytest.mark.parametrize("visible", [None, "0", "0,1", f"GPU-{FAST[:8]}"])
def test_the_card_is_the_one_that_cuda_puts_first(nvml, monkeypatch, visible):
    nvml.nvmlDeviceGetCount = lambda: 2
    monkeypatch.setenv("DEVICES", "fs")
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = card.find_card()
    assert (found.name, found.uuid) == ("Fast", f"GPU-{FAST}")
    assert (card.find_card(1).name, card.find_card(2)) == ("Slow", None)


def test_a_mig_slice_is_not_taken_for_its_whole_card(nvml, monkeypatch):
    nvml.nvmlDeviceGetMigMode = lambda _: [1, 1]
    monkeypatch.setenv("DEVICES", "m")
    assert card.find_card().name == "Fast MIG 1g.10gb"


@pytest.mark.parametrize("visible", ["", "-1", "1"])
def test_the_only_card_can_be_hidden(nvml, monkeypatch, visible):
    assert card.find_card().name == "Slow"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert card.find_card() is None


@pytest.mark.parametrize(
    ("mhz", "reasons", "milliwatts", "held_down"),
    [
        (840, POWER_CAP, 72_000, False),
        (840, POWER_CAP, 40_000, True),
        (840, POWER_CAP, None, True),
        (210, POWER_CAP, 72_000, True),
        (840, POWER_CAP | THERMAL, 72_000, True),
        (1900, THERMAL, 72_000, False),
        (210, 0x01, 72_000, False),  # idle
    ],
)
def test_a_stock_power_cap_is_no_fault(nvml, mhz, reasons, milliwatts, held_down):
    nvml.nvmlDeviceGetEnforcedPowerLimit = lambda _: milliwatts or refuse()
    assert is_held_down(Conditions().worst(reading(nvml, mhz, reasons))) == held_down


def test_one_readings_clock_is_not_blamed_on_anothers_flag(nvml):
    idle, warm, hot = reading(nvml, 210, 0), reading(nvml, 1900, THERMAL), reading(nvml, 900, 0x40)
    assert not is_held_down(idle.worst(warm))
    worst = idle.worst(hot).worst(warm)
    assert (is_held_down(worst), worst.sm_mhz) == (True, 900)


def test_what_the_driver_refuses_to_tell_is_unknown(nvml):
    known = card.read_conditions()
    assert known.unknown == ()
    nvml.nvmlDeviceGetCurrentClocksEventReasons = refuse
    nvml.nvmlDeviceGetComputeRunningProcesses = refuse
    assert known.worst(card.read_conditions()).unknown == ("processes", "throttling")


def test_a_list_of_processes_without_our_own_is_not_believed(nvml):
    nvml.nvmlDeviceGetComputeRunningProcesses = lambda _: []
    assert card.read_conditions().unknown == ("processes",)
    nvml.nvmlDeviceGetComputeRunningProcesses = lambda _: ["ours", "theirs"]
    assert card.read_conditions().other_processes == 1


def test_an_older_driver_is_asked_by_the_older_name(nvml):
    nvml.nvmlDeviceGetCurrentClocksEventReasons = refuse
    nvml.nvmlDeviceGetCurrentClocksThrottleReasons = lambda _: THERMAL
    assert card.read_conditions().throttled == ("thermal",)
