import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from attnbench.core.implementation import Implementation
from attnbench.measure.supervisor import Supervisor
from measure.jobs import SUBJECT, job
from support import ROOT

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor(SUBJECT) as supervisor:
        yield supervisor


@pytest.mark.parametrize(
    ("device", "kernel", "fields", "status", "reason"),
    [
        ("cpu", "unsupported", {}, "skipped", "only on Tuesdays"),
        ("cpu", "has_no_gradient", {"pass_": "backward"}, "skipped", "no backward pass"),
        ("cpu", "runs_out_of_memory", {}, "oom", "allocate"),
        ("cpu", "raises", {}, "error", "KeyError at misbehaving.py"),
        ("cpu", "segfaults", {}, "error", "SIGSEGV"),
        ("cpu", "fails_when_unloaded", {}, "error", "SIGABRT"),
        ("cpu", "exits", {}, "error", "SystemExit"),
        ("cpu", "exits_hard", {}, "error", "status 7; last output: giving up"),
        ("cpu", "misspelt", {}, "error", "misbehaving has no misspelt"),
        ("cpu", "hangs", {"timeout": 1.0}, "timeout", "within 1 s"),
        ("cpu", "changes_its_inputs", {}, "wrong", "changed its input v"),
        ("cpu", "ignores_the_mask", {}, "wrong", "output is off by"),
        ("cpu", "takes_a_half_precision_shortcut", {}, "wrong", "output is off by"),
        ("cpu", "returns_another_dtype", {}, "wrong", "dtype torch.float64"),
        ("cpu", "leaves_a_row_unwritten", {}, "wrong", "infinite (128 of the 8,192"),
        ("cpu", "goes_wrong_once_warm", {}, "wrong", "output is off by"),
        ("cpu", "has_a_wrong_gradient", {"pass_": "both"}, "wrong", "dK is off by"),
        ("cpu", "is_slightly_off_in_late_rows", {"dtype": "bf16", "seq_len": 2048}, "wrong", "off"),
        *(
            pytest.param("cuda", *row, marks=pytest.mark.gpu)
            for row in [
                ("runs_out_of_memory", {}, "oom", "out of memory"),
                ("corrupts_the_context", {}, "error", "CUDA error"),
                ("leaves_a_row_unwritten", {}, "wrong", "infinite (128 of the 8,192"),
            ]
        ),
    ],
)
def test_a_fault_gets_no_time_and_costs_one_case(
    supervisor, device, kernel, fields, status, reason
):
    failed = supervisor.measure(job(kernel, device, **fields))
    assert (failed.status, failed.seconds) == (status, None)
    assert reason in failed.reason
    assert supervisor.measure(job("right", device)).status == "ok"


@pytest.mark.gpu
def test_what_a_kernel_leaks_is_free_again_for_the_next_case(supervisor):
    assert supervisor.measure(job("right", "cuda")).status == "ok"
    before, total = torch.cuda.mem_get_info()
    assert supervisor.measure(job("leaks", "cuda")).status == "ok"
    assert torch.cuda.mem_get_info()[0] > before - total / 16


def test_with_room_for_one_process_each_kernel_still_has_its_own(monkeypatch):
    monkeypatch.setattr("attnbench.measure.workers.MOST_ON_A_CPU", 1)
    with Supervisor(SUBJECT) as alone:
        names = "subtle:switches_off_flash", "sdpa", "ignores_the_mask", "right"
        measured = [alone.measure(job(name), quick=True) for name in names]
        assert alone.ceilings("cpu").bytes_per_second > 0
    assert [each.status for each in measured] == ["ok", "ok", "wrong", "ok"]
    assert measured[1].backend == "flash"


@pytest.mark.parametrize("device", DEVICES)
def test_a_rival_is_paused_for_a_timing_and_never_for_compiling(device, tmp_path, monkeypatch):
    monkeypatch.setenv("BUSY_FILE", str(busy := tmp_path / "busy"))
    with Supervisor(SUBJECT) as base, Supervisor(SUBJECT) as head:
        assert base.measure(job("leaves_a_thread_busy", device)).status == "ok"
        assert head.measure(job("right", device)).status == "ok"
        head.load(job("compiles_under_that_lock", device, timeout=20), seed=0)
        sizes = []
        for _ in range(2):
            head.round()
            time.sleep(0.2)
            sizes.append(busy.stat().st_size)
        assert sizes[0] == sizes[1] > 0
        assert head.finish().status == "ok"


def test_what_a_kernel_prints_stays_out_of_our_output(supervisor, capfd):
    assert supervisor.measure(job("prints")).status == "ok"
    assert capfd.readouterr() == ("", "")


def test_an_old_commit_skips_what_it_lacks_but_not_what_is_broken():
    with Supervisor(replace(SUBJECT, skip_missing=True)) as old:
        lacking = [job("misspelt"), job("no_module:forward"), job("right", window=4)]
        assert [old.measure(each).status for each in lacking] == ["skipped"] * 3
        assert old.measure(job("broken_import:forward")).status == "error"


def test_a_commit_without_the_packed_call_skips_packed_batches_and_runs_the_rest():
    entry = Implementation(call="featured:attention", packed_call="featured:added_later")
    with Supervisor(replace(SUBJECT, skip_missing=True)) as old:
        plain, capped, paged = (
            old.measure(replace(job("mine", features=features), implementation=entry), quick=True)
            for features in ((), (("softcap", 20.0),), (("page_size", 16),))
        )
    assert (plain.status, capped.status, paged.status) == ("ok", "ok", "skipped")
    assert "featured has no added_later" in paged.reason


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_is_the_call_s_own(supervisor, device):
    naive = supervisor.measure(job("naive", device, seq_len=512, causal=False))
    element = 4 if device == "cpu" else 2
    scores, out = 2 * 512 * 512 * element, 2 * 512 * 64 * element
    assert 2 * scores <= naive.peak_bytes <= 2 * scores + out + 64
    plain, hungry = (
        supervisor.measure(job(name, device)) for name in ("right", "uses_a_megabyte_more")
    )
    assert hungry.peak_bytes - plain.peak_bytes == 2**20


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("impl", ["naive", "sdpa", "sdpa-math", "flash"])
@pytest.mark.parametrize("window", [None, 2])
def test_every_implementation_aligns_the_mask_bottom_right(supervisor, device, impl, window):
    shape = {"seq_len": 2, "kv_len": 5, "heads": 4, "kv_heads": 2, "window": window}
    measured = supervisor.measure(job(impl, device, **shape))
    assert (measured.status, measured.reason) == ("ok", None)


def test_what_ran_is_recorded(supervisor):
    flash, pinned, default = (
        supervisor.measure(job(name)) for name in ("flash", "sdpa-math", "sdpa")
    )
    assert (flash.timer, flash.backend) == ("interpreter", "portable")
    assert [kernel.name for kernel in flash.kernels] == ["portable_forward"]
    assert (pinned.timer, pinned.backend, default.backend) == ("wall", "math", "flash")
    assert supervisor.measure(job("sdpa-cudnn")).status == "skipped"


def test_the_kernels_report_their_own_tiles(supervisor):
    def tiles(impl, **fields):
        measured = supervisor.measure(job(impl, **{"heads": 1, "head_dim": 16} | fields))
        return [
            (each.sums, each.resident, each.block_m, each.packs_heads, each.heads)
            for each in measured.tiles
        ]

    assert tiles("flash", knobs=(("block_m", 16),)) == [("o", "queries", 16, False, 1)]
    decode = {"seq_len": 1, "kv_len": 9, "heads": 4, "kv_heads": 1}
    assert tiles("flash", **decode) == [("o", "queries", 16, True, 4)]
    assert [each[:2] for each in tiles("flash", pass_="backward")] == [
        ("q", "queries"),
        ("kv", "keys"),
    ]
    assert tiles("flash-v1", knobs=(("sram_kb", 8),)) == [("o", "keys", 32, False, None)]


def test_a_hung_worker_dies_with_a_parent_that_is_killed(tmp_path):
    pid_file = tmp_path / "pid"
    script = (
        "from attnbench.measure.supervisor import Supervisor; from measure.jobs import *;"
        "Supervisor(SUBJECT).measure(job('hangs'))"
    )
    environment = {**os.environ, "PID_FILE": str(pid_file)}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT / "tests", env=environment
    ) as parent:
        try:
            assert eventually(lambda: pid_file.exists() and pid_file.read_text())
        finally:
            parent.kill()
    command_line = Path(f"/proc/{int(pid_file.read_text())}/cmdline")
    assert eventually(lambda: not command_line.exists() or not command_line.read_bytes())


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()
