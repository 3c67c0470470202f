"""What a run that is killed leaves behind: no process, and no folder beyond the next run."""

import subprocess
import sys
import time
from pathlib import Path

from attnbench.core.children import run_to_end
from attnbench.core.drafts import replacing, replacing_folder

# As ninja does, it starts its compiler in a process group of its own.
BUILD = """import subprocess, sys
compiler = subprocess.Popen(["sleep", "60"], process_group=0)
print(compiler.pid, flush=True)
sys.argv[1:] or compiler.wait()"""


def ends(pid):
    for _ in range(500):
        try:
            if "State:\tZ" in Path(f"/proc/{int(pid)}/status").read_text():
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_all_that_a_child_started_dies_when_we_are_killed():
    code = f"""import sys
from attnbench.core.children import started
with started([sys.executable, "-c", {BUILD!r}], stdout=-1) as build:
    print(int(build.stdout.readline()), flush=True)
    build.wait()"""
    with python(code) as parent:
        compiler = parent.stdout.readline()
        parent.kill()
    assert ends(compiler)


def test_what_a_finished_child_left_running_is_ended_and_not_waited_for():
    status, compiler = run_to_end([sys.executable, "-c", BUILD, "leave"], timeout=30)
    assert status == 0 and ends(compiler)


def test_the_draft_of_a_killed_run_goes_and_that_of_a_live_one_stays(tmp_path):
    code = f"""import pathlib, time
from attnbench.core.drafts import replacing
with replacing(pathlib.Path({str(tmp_path)!r}, "page")) as draft:
    draft.write_text("half")
    print(draft, flush=True)
    time.sleep(60)"""
    with python(code) as dead, python(code) as alive:
        drafts = [Path(run.stdout.readline().strip()) for run in (dead, alive)]
        dead.kill()
        dead.wait()
        with replacing_folder(tmp_path / "site"):
            pass
        found = [draft.exists() for draft in drafts]
        alive.kill()
    assert found == [False, True] and len(list(tmp_path.iterdir())) == 2


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (file := tmp_path / "run.json").touch(0o600)
    with replacing(file) as draft:
        draft.write_text("new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(tmp_path.iterdir()) == [file]
