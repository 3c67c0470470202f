import os
import subprocess
import sys
import time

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


def test_our_own_work_is_not_counted(tmp_path, monkeypatch):
    counts, ticks = tmp_path / "stat", os.sysconf("SC_CLK_TCK")
    monkeypatch.setattr(cpu_load, "_COUNTS", counts)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1})

    def set_clocks(*, now, busy, workers):
        counts.write_text(f"cpu0 {now * ticks} 0 0 0\ncpu1 {busy * ticks} 0 0 0\n")
        monkeypatch.setattr(time, "monotonic", lambda: now)
        monkeypatch.setattr(os, "times", lambda: os.times_result((0, 0, workers, 0, now)))

    set_clocks(now=0, busy=0, workers=0)
    load = cpu_load.CpuLoad()
    set_clocks(now=10, busy=10, workers=9)
    assert load.warning() is None
    set_clocks(now=10, busy=10, workers=4)
    assert "60%" in load.warning()
