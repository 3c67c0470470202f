import csv
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from statistics import median

import pytest

import attnbench
from support import ROOT, program_environment

NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def mixed(shared_project):
    files = ("--csv", "../out/run.csv", "--save", "../out/run.json")
    done = shared_project.run("attnbench", "run", "--json", *files, env=NO_CARD)
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    return done, document, {case["impl"]: case for case in document["cases"]}


def test_each_case_has_its_status_and_a_wrong_one_fails_the_run(mixed):
    done, document, cases = mixed
    assert (done.returncode, document["version"], document["complete"]) == (1, 1, True)
    assert {impl: case["status"] for impl, case in cases.items()} == {
        "good": "ok",
        "sdpa": "ok",
        "unsupported": "skipped",
        "greedy": "oom",
        "wrong": "wrong",
    }
    for impl in ("unsupported", "greedy", "wrong"):
        assert cases[impl]["reason"]
        assert cases[impl].keys() == cases["good"].keys()
        assert [cases[impl][key] for key in ("seconds", "flops_per_second", "speedup")] == [
            None
        ] * 3


def test_rates_follow_from_the_samples(mixed):
    _, document, cases = mixed
    good, ceilings = cases["good"], document["ceilings"]["cpu"]
    assert good["seconds"] == median(good["samples"])
    assert (good["bytes"], good["bytes_source"]) == (4 * 2 * 32 * 16 * 4, "minimum")
    assert good["bytes_per_second"] == good["bytes"] / good["seconds"]
    assert good["flops_per_second"] == good["flops"] / good["seconds"]
    assert good["bytes_share"] == good["bytes_per_second"] / ceilings["bytes_per_second"]
    assert good["flops_share"] == good["flops_per_second"] / ceilings["flops_per_second"]["fp32"]
    assert good["speedup"] == pytest.approx(cases["sdpa"]["seconds"] / good["seconds"])
    assert good["host_seconds"] > 0 and good["peak_bytes"] > 0
    assert cases["sdpa"]["backend"] and document["environment"]["torch"]


def test_the_files_hold_what_was_printed(mixed, shared_project):
    _, document, cases = mixed
    folder = shared_project.path.parent / "out"
    saved = attnbench.load(folder / "run.json")
    assert saved.rows == document["cases"]
    assert f"reproduce: {cases['wrong']['command']}" in repr(saved)
    with (folder / "run.csv").open(newline="") as file:
        rows = {row["impl"]: row for row in csv.DictReader(file)}
    assert {impl: row["status"] for impl, row in rows.items()} == {
        impl: case["status"] for impl, case in cases.items()
    }
    assert float(rows["good"]["error.rms"]) == cases["good"]["error"]["rms"]


def test_a_cases_command_selects_it_alone(mixed, shared_project):
    case = mixed[2]["wrong"]
    program, command, *words = shlex.split(case["command"])
    listed = shared_project.run(program, "plan", *words).stdout
    assert (command, case["id"] in listed, "1 case in all" in listed) == ("run", True, True)


def test_gpu_sweeps_are_left_out_with_a_note_and_no_history_is_written(mixed, shared_project):
    done, _, _ = mixed
    assert "left out: card" in done.stderr
    assert "[5/5] mixed/wrong/" in done.stderr
    assert shared_project.git("status", "--porcelain") == "?? src/calls.log"


@pytest.mark.parametrize(
    ("arguments", "why"), [(["card"], "needs a GPU"), (["--case", "none"], "no case is selected")]
)
def test_measuring_nothing_is_no_success(shared_project, arguments, why):
    done = shared_project.run("attnbench", "run", *arguments, "--json", env=NO_CARD)
    assert done.returncode == 3
    assert why in done.stderr
    assert all(case["status"] == "skipped" for case in json.loads(done.stdout)["cases"])


def test_on_a_terminal_a_one_offs_skips_leave_the_status_at_zero(shared_project):
    impls = "mine:good,sdpa,mine:unsupported,mine:greedy"
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["attnbench", "run", f"impl={impls}", "N=32", "d=16", "heads=2", "device=cpu"],
        cwd=shared_project.path,
        env=program_environment({"TERM": "xterm"}),
        stdout=theirs,
        stderr=theirs,
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    for text in ("3/4", "vs SDPA", "1.00×", r"skipped: not [bold]yet[/bold] \x1b[2J", "4 cases"):
        assert text in shown.decode()
    assert re.search(
        r"Fastest.*faster than.*Mean speed-up.*mine:good.*over sdpa", shown.decode(), re.S
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_what_was_measured_and_leaves_no_worker(project, stop):
    pid_file = project.path / "src" / "stuck.pid"
    with subprocess.Popen(
        ["attnbench", "run", "hang", "--json"],
        cwd=project.path,
        env=program_environment(),
        stdout=subprocess.PIPE,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(stop)
        document = json.loads(process.stdout.read())
    assert (process.returncode, document["complete"]) == (128 + stop, False)
    assert [(case["impl"], case["status"]) for case in document["cases"]] == [("sdpa", "ok")]
    assert not Path("/proc", pid_file.read_text().strip()).exists()


def test_outside_any_project_a_wheel_runs_its_own_sweeps_and_those_at_hand(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site, home = tmp_path / "site", tmp_path / "home"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    # Shows that the wheel's copy is the one that is read, not the checkout's.
    shipped = site / "attnbench" / "sweep" / "shipped"
    (shipped / "cpu.yaml").rename(shipped / "packed.yaml")
    home.mkdir()
    (home / "loose.py").write_text("from sibling import naive_attention")
    (home / "sibling.py").write_text("from attnkernels import naive_attention")
    (home / "loose.yaml").write_text(
        "device: cpu\nimplementations: {loose: 'loose:naive_attention'}\n"
        "matrix: {impl: loose, N: 128, d: 64}"
    )
    done = subprocess.run(
        ["attnbench", "run", "packed", "loose.yaml", "--case", "*N128-d64", "--json"],
        cwd=home,
        env=program_environment({"PYTHONPATH": str(site)}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(case["impl"], case["timer"]) for case in json.loads(done.stdout)["cases"]] == [
        ("naive", "wall"),
        ("sdpa", "wall"),
        ("flash", "interpreter"),
        ("loose", "wall"),
    ]
