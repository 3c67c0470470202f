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
from contextlib import contextmanager, suppress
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


@contextmanager
def stuck_after_one_case(project, *options):
    pid_file = project.path / "src" / "stuck.pid"
    with subprocess.Popen(
        ["attnbench", "run", "hang", *options],
        cwd=project.path,
        env=program_environment({"TMPDIR": str(project.path.parent)}),
        stdout=subprocess.PIPE,
        # A shell's background jobs inherit an ignored SIGINT, and nohup's an ignored SIGHUP.
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        yield process, Path("/proc", pid_file.read_text().strip())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_keeps_what_was_measured_and_leaves_no_worker(project, stop):
    with stuck_after_one_case(project, "--json") as (process, worker):
        # So kill -9 would leave it.
        (spare,) = project.path.parent.glob("attnbench-unfinished-*")
        kept = attnbench.load(spare).rows
        process.send_signal(stop)
        document = json.loads(process.stdout.read())
    assert (process.returncode, document["complete"]) == (128 + stop, False)
    assert [(case["impl"], case["status"]) for case in document["cases"]] == [("sdpa", "ok")]
    assert kept == [case | {"speedup": None, "baseline": None} for case in document["cases"]]
    assert not worker.exists() and not spare.exists()


def test_a_killed_run_leaves_its_files_with_the_finished_cases(project):
    with stuck_after_one_case(project, "--save", "a.json", "--csv", "a.csv") as (process, _):
        process.kill()
    saved = json.loads((project.path / "a.json").read_text())
    assert ([case["impl"] for case in saved["cases"]], saved["complete"]) == (["sdpa"], False)
    assert saved["cases"][0]["id"] in (project.path / "a.csv").read_text()


@pytest.mark.parametrize(
    ("streams", "status"), [("2>&1 | true", 0), (">/dev/full 2>&-", 4)], ids=["gone", "full"]
)
def test_a_run_is_saved_whatever_becomes_of_its_streams(repo, streams, status):
    run = "attnbench run impl=sdpa N=16 d=16 device=cpu --save a.json"
    assert repo.run("bash", "-o", "pipefail", "-c", f"{run} {streams}").returncode == status
    assert attnbench.load(repo.path / "a.json").has_times


def test_a_run_with_no_times_replaces_only_files_that_have_none(mixed, shared_project, tmp_path):
    out = shared_project.path.parent / "out"
    before = (out / "run.json").read_text(), (out / "run.csv").read_text()
    files = ("--save", out / "run.json", "--csv", out / "run.csv")
    done = shared_project.run("attnbench", "run", "card", *files, env=NO_CARD)
    assert (done.returncode, done.stderr.count("is left as it was")) == (3, 2)
    assert ((out / "run.json").read_text(), (out / "run.csv").read_text()) == before
    (tmp_path / "a.json").write_text(before[0].replace('"ok"', '"oom"'))
    shared_project.run("attnbench", "run", "card", "--save", tmp_path / "a.json", env=NO_CARD)
    assert [row["status"] for row in attnbench.load(tmp_path / "a.json").rows] == ["skipped"]


@pytest.mark.parametrize(
    "words",
    [
        "run mixed --save configs/../configs/mixed.yaml",
        "run mixed --csv asv.conf.json",
        "run mixed --csv link-to-code",
        "run impl=naive d=16 requests=lengths.csv --csv hard-link",
        "run impl=naive N=16 model=tiny --save tiny/config.json",
        "run mixed --csv new/a --save new/../new/a",
        "exec mixed/good/* --trace configs/mixed.yaml",
    ],
)
def test_an_output_never_replaces_an_input(project, words):
    config = {"model_type": "llama", "num_attention_heads": 2, "head_dim": 16}
    project.write({"lengths.csv": "5\n", "tiny/config.json": json.dumps(config)})
    (project.path / "link-to-code").symlink_to("src/mine.py")
    (project.path / "hard-link").hardlink_to(project.path / "lengths.csv")
    project.commit("Add inputs")
    done = project.run("attnbench", *words.split())
    assert (done.returncode, "overwrit" in done.stderr) == (2, True), done.stderr
    assert project.git("status", "--porcelain") == ""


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
