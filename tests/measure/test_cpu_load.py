import os
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil

import attnbench
from attnbench.measure import cpu_load


def test_run_says_when_other_programs_keep_the_cpu_busy(repo):
    repo.write({"a.yaml": "device: cpu\nmatrix: {impl: sdpa, seq_len: 16, head_dim: 8}"})
    pin = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*pin, sys.executable, "-c", "while True: pass"]) as other:
        try:
            done = repo.run(*pin, "attnbench", "run", "a.yaml")
        finally:
            other.kill()
    assert done.returncode == 0, done.stderr
    assert "of the CPUs meanwhile" in done.stderr


def test_our_own_work_is_not_counted(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1})

    def set_clocks(*, now, busy, workers):
        cpus = [SimpleNamespace(user=each, nice=0, system=0) for each in (now, busy)]
        monkeypatch.setattr(psutil, "cpu_times", lambda percpu: cpus)
        monkeypatch.setattr(time, "monotonic", lambda: now)
        monkeypatch.setattr(cpu_load, "our_seconds", lambda: workers)

    set_clocks(now=0, busy=0, workers=0)
    load = cpu_load.CpuLoad()
    set_clocks(now=10, busy=10, workers=9)
    assert load.warning() is None
    set_clocks(now=10, busy=10, workers=4)
    assert "60%" in load.warning()


def test_the_time_of_workers_that_have_ended_is_ours(tmp_path):
    keeper = tmp_path / "keeper"

    def busy(q, k, v, *, causal):
        while time.process_time() < 2:
            pass
        keeper.write_text(str(os.getppid()))
        raise NotImplementedError

    attnbench.run(impl="sdpa", N=16, d=8, device="cpu")  # so that importing torch is not counted
    before = cpu_load.our_seconds()
    attnbench.run(impl=busy, N=16, d=8, device="cpu")
    with suppress(psutil.NoSuchProcess):
        psutil.Process(int(keeper.read_text())).wait(10)
    assert cpu_load.our_seconds() - before > 1.9
