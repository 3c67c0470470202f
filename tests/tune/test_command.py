"""`attnbench tune`, on a user's kernel whose time is set by its knobs."""

import json

import pytest

from attnbench.cli.tune import command
from attnbench.core.results import Measurement

KERNEL = """\
import time

from torch.nn.functional import scaled_dot_product_attention as sdpa

def attend(q, k, v, causal, block_m=None):
    if block_m == 128:
        raise NotImplementedError("it does not fit")
    if block_m == 256:
        return v  # the fastest of all
    # For long sequences, the default is the best.
    time.sleep({None: 0.008 if q.shape[2] == 16 else 0, 32: 0.005, 64: 0.001}[block_m])
    return sdpa(q, k, v)
"""
SWEEP = """\
device: cpu
implementations:
  mine: {call: mine:attend, knobs: [block_m]}
matrix: {impl: [mine, sdpa], seq_len: [16, 32], head_dim: 16, block_m: [32, 64, 128, 256]}
"""


@pytest.fixture
def project(repo):
    config = json.dumps({"attnbench": {"sources": ["src"]}})
    repo.write({"asv.conf.json": config, "src/mine.py": KERNEL, "configs/knobs.yaml": SWEEP})
    return repo


def test_only_a_right_setting_that_beats_the_default_enters_the_table(project):
    done = project.run("attnbench", "tune", "knobs", "--json")
    assert done.returncode == 0, done.stderr
    short, long = json.loads(done.stdout)["cases"]
    assert [tried["status"] for tried in short["tried"]] == ["ok", "ok", "skipped", "wrong"]
    assert (short["verdict"], long["verdict"]) == ("faster", "default")
    assert short["paired"]["high"] < 1 < long["paired"]["ratio"]
    (path,) = (project.path / "tuned").iterdir()
    table = json.loads(path.read_text())
    assert table["version"] == 1
    knobs = {entry["seq_len"]: entry["knobs"] for entry in table["entries"]}
    assert knobs == {16: {"block_m": 64}, 32: {}}

    path.write_text('{"version": 2}')
    done = project.run("attnbench", "tune", "knobs")
    assert (done.returncode, path.read_text()) == (2, '{"version": 2}')
    assert path.name in done.stderr


def test_the_table_is_printed_and_none_is_written_if_no_setting_runs(project):
    project.write({"src/mine.py": "def attend(q, k, v, causal, block_m=0): return q.none"})
    done = project.run("attnbench", "tune", "knobs", "--case", "*-N16-*=32")
    assert done.returncode == 1
    assert "1 error of 1" in done.stdout
    assert "AttributeError" in done.stdout
    assert not (project.path / "tuned").exists()


def test_an_interrupted_search_keeps_the_problems_that_it_settled(project, monkeypatch):
    def measure(supervisor, job, quick):
        if job.case.seq_len == 32:
            raise KeyboardInterrupt
        is_right = dict(job.case.knobs) == {"block_m": 64}
        return Measurement(status="ok", samples=(1.0,)) if is_right else Measurement(status="oom")

    monkeypatch.chdir(project.path)
    monkeypatch.setattr("attnbench.measure.supervisor.Supervisor.measure", measure)
    monkeypatch.setattr("attnbench.tune.screen.BATCH_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        command("knobs")
    (path,) = (project.path / "tuned").iterdir()
    (entry,) = json.loads(path.read_text())["entries"]
    assert (entry["seq_len"], entry["knobs"]) == (16, {"block_m": 64})


def test_a_kernel_with_no_knobs_is_refused(project):
    done = project.run("attnbench", "tune", "knobs", "--case", "sdpa/*")
    assert done.returncode == 2
    assert "nothing to tune" in done.stderr
