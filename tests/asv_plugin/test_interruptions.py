"""A run is stopped in the middle of a case, and the next one takes up from there."""

import os
import resource
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from asv_plugin.projects import Project, kernel, sweep
from support import program_environment


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextmanager
def held_at(project, length):
    """`asv run NEW`, with its worker waiting in that case until `release` is called."""
    hold = project.path.parent / f"hold{length}"
    hold.touch()
    with subprocess.Popen(
        [project.python, "-m", "asv", "run", "NEW"],
        cwd=project.path,
        env=program_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    ) as asv:
        try:
            wait_until(lambda: hold.read_text() or asv.poll() is not None)
            assert asv.poll() is None, asv.stdout.read()
            worker = int(hold.read_text())
            yield asv, hold.unlink
            wait_until(lambda: not is_running(worker), seconds=10)
        finally:
            asv.kill()
            hold.unlink(missing_ok=True)


def test_ctrl_c_kill_and_a_full_disk_lose_nothing(tmp_path):
    project = Project(tmp_path / "repo")
    holding = kernel(
        f"hold = f'{tmp_path}/hold{{n}}'",
        "if os.path.exists(hold): print(os.getpid(), file=open(hold, 'r+'), flush=True)",
        "while os.path.exists(hold): time.sleep(0.02)",
    )
    project.commit("Add the kernel", {**holding, **sweep(1, 2, 3, 4)})

    with held_at(project, 2) as (asv, _):
        os.killpg(asv.pid, signal.SIGINT)  # as a terminal sends it
        printed, _ = asv.communicate()
    assert asv.returncode == 130 and "resumes" in printed and "Traceback" not in printed
    first = project.stored()
    assert list(first) == [1]

    with held_at(project, 3) as (asv, _):
        asv.kill()
    second = project.stored()
    assert list(second) == [1, 2] and second[1] == first[1]

    (records,) = project.results.glob("*/records/*")
    with held_at(project, 4) as (asv, release):
        # Writes past this size are cut short and then refused, as on a full disk.
        room = records.stat().st_size + 20
        resource.prlimit(asv.pid, resource.RLIMIT_FSIZE, (room, room))
        release()
        printed, _ = asv.communicate()
    assert asv.returncode == 1 and f"cannot write {records}" in printed
    assert "Traceback" not in printed and records.read_bytes().endswith(b"}\n")
    third = project.stored()
    assert list(third) == [1, 2, 3] and third.items() >= second.items()

    assert "Measuring 1 of 4 cases" in project.asv("run", "NEW")
    assert project.stored().items() > third.items()
    assert all(value > 0 for value in project.asv_values().values())
    assert "No commit hashes selected" in project.asv("run", "NEW", status=1)


def test_ctrl_c_while_asv_looks_for_benchmarks_is_an_interruption_too(tmp_path):
    project, hold = Project(tmp_path / "repo"), tmp_path / "hold0"
    slow = (
        f"import os, time; print(os.getpid(), file=open('{hold}', 'w'), flush=True); time.sleep(60)"
    )
    project.commit("Start", {"bench/suites/slow.py": slow, **sweep(16)})
    with held_at(project, 0) as (asv, _):
        os.killpg(asv.pid, signal.SIGINT)
        printed, _ = asv.communicate()
    assert asv.returncode == 130 and "Traceback" not in printed
