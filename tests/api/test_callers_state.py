"""`attnbench.run` measures the caller's functions as the caller has them."""

import importlib
import json
import sys
from functools import partial

import pytest
import torch

import attnbench
from attnbench.api.fingerprints import Survey
from attnbench.api.functions import Functions
from attnbench.api.module_state import changes_since_import
from runs.made_up import outcome

HELPER = """\
import threading
from dataclasses import dataclass
WARPS, TABLE, LOCK = 4, {"stages": 2, "lock": threading.Lock()}, threading.Lock()
@dataclass(frozen=True)
class Tile:
    rows: int
    depth = 1
TILE = Tile(16)
def pick(): return "file"
"""
KERNEL = """\
import json, os, torch
import state_helper as helper
BLOCK, _compiled, _is_ready = 64, None, False
def _start():
    global _compiled, _is_ready
    if not _is_ready:
        _compiled, _is_ready = __import__("threading").Lock(), True
def seen(split=1):
    import state_lazy
    _start()
    with _compiled:
        return [
            BLOCK, split, helper.WARPS, helper.TABLE["stages"], helper.TILE.rows, helper.Tile.depth,
            helper.pick(), state_lazy.SIZE, os.environ.get("STATE"), str(torch.empty(1).dtype),
            torch.get_float32_matmul_precision(), torch.backends.cuda.flash_sdp_enabled(),
            torch.is_grad_enabled(),
        ]
def attend(q, k, v, causal):
    with open("seen.json", "w") as file:
        json.dump(seen(), file)
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
"""
SMALL = {"N": 16, "d": 16, "device": "cpu"}


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    texts = {"state_kernel": KERNEL, "state_helper": HELPER, "state_lazy": "SIZE = 1"}
    for name, text in texts.items():
        (tmp_path / f"{name}.py").write_text(text)
    yield [importlib.import_module(name) for name in texts]
    for name in texts:
        del sys.modules[name]


@pytest.fixture
def torch_settings():
    torch.set_float32_matmul_precision("high")
    torch.set_default_dtype(torch.float64)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), torch.no_grad():
        yield
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")


def test_a_worker_sees_what_the_caller_sees(modules, torch_settings, tmp_path, monkeypatch, capsys):
    kernel, helper, lazy = modules
    untouched = kernel.seen()
    kernel.BLOCK, kernel.seen.__defaults__, lazy.SIZE = 128, (2,), 3
    helper.WARPS, helper.TABLE["stages"], helper.Tile.depth = 8, 5, 6
    helper.TILE, helper.pick = helper.Tile(32), lambda: "patched"
    monkeypatch.setenv("STATE", "set")
    results = attnbench.run(impl=[kernel.attend], **SMALL)
    assert [(row["status"], row["reason"]) for row in results.rows] == [("ok", None)]
    assert json.loads((tmp_path / "seen.json").read_text()) == kernel.seen() != untouched
    assert "state_kernel.BLOCK" in capsys.readouterr().err
    assert not list(tmp_path.glob("attnbench-*"))


def test_what_a_worker_cannot_be_given_is_refused(modules, tmp_path):
    _, helper, _ = modules
    (tmp_path / "state_helper.py").write_text(HELPER.replace('"file"', '"edited"'))
    with pytest.raises(attnbench.UsageError, match=r"of pick\. .*reload\(state_helper\)"):
        attnbench.run(impl=[helper.pick], **SMALL)
    importlib.reload(helper).WARPS = helper.LOCK
    with pytest.raises(attnbench.UsageError, match=r"state_helper\.WARPS was changed here"):
        attnbench.run(impl="state_helper:pick", **SMALL)


def test_a_library_keeps_its_private_state_wherever_it_is_installed(modules, tmp_path):
    _, helper, _ = modules
    (tmp_path / "helper-1.dist-info").mkdir()
    (tmp_path / "helper-1.dist-info/RECORD").write_text("state_helper.py,sha256=0,1\n")
    helper.WARPS, helper.TABLE = 8, helper.LOCK
    survey = Survey()
    survey.follow(["state_helper"])
    assert changes_since_import(survey) == [(("state_helper", "WARPS"), 8)]


def test_each_function_of_a_generator_is_kept():
    functions = Functions([("impl", (partial(print, block) for block in range(6)))])
    assert len(set(functions.sent.values())) == 6


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_whatever_ends_a_run_has_its_finished_cases(tmp_path, monkeypatch, stop):
    def measure(supervisor, job):
        if job.case.seq_len > 5:
            raise stop
        return outcome("sdpa", 1e-3)

    monkeypatch.setattr("attnbench.measure.supervisor.Supervisor.measure", measure)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    lengths = tmp_path / "lengths.csv"
    lengths.write_text("5\n")
    with pytest.raises(stop) as raised:
        attnbench.run(impl="sdpa", requests=[lengths, "q9"], d=16, device="cpu")
    results, (spare,) = raised.value.results, tmp_path.glob("attnbench-*")
    assert [row["requests"] for row in results.rows] == ["q5"]
    assert attnbench.load(spare).rows == results.rows and str(spare) in raised.value.__notes__[0]
    for write in (partial(results.to_csv, lengths), partial(attnbench.load(spare).to_csv, spare)):
        with pytest.raises(attnbench.UsageError, match="would be overwritten"):
            write()
