"""Several cards and their energy, simulated: NVML is a stand-in, and kernels state their time."""

import json
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import typer

import attnbench
from attnbench.cli.gate import command as gate
from attnbench.core.results import Conditions
from attnbench.measure import card, environment, process, supervisor
from attnbench.measure.energy import PowerMeter
from support import ROOT

WATTS = 700
KERNELS = """\
import os, time
from pathlib import Path

def meet(q, k, v, causal):
    '''Returns only once both cards are at work.'''
    met = Path(os.environ["MET"])
    (met / os.environ["CUDA_VISIBLE_DEVICES"]).write_text(str(os.getpid()))
    while len(list(met.iterdir())) < 2:
        time.sleep(0.01)
    return 1e-3

def changing(q, k, v, causal):
    return 1e-3

def stuck(q, k, v, causal):
    meet(q, k, v, causal)
    time.sleep(600)
"""
SWEEP = "matrix: {impl: ['stated:meet', 'stated:changing'], N: [8, 16, 32], d: 8}"


@pytest.fixture
def cards(repo, tmp_path, monkeypatch):
    found = [card.Card(n, uuid=f"simulated-{n}", name="A Card", driver="1") for n in range(2)]
    for module in ("card", "spread"):
        monkeypatch.setattr(f"attnbench.measure.{module}.find_cards", lambda: found)
    monkeypatch.setattr(
        card, "_turns", {each.uuid: card.Turn(tmp_path / each.uuid) for each in found}
    )
    monkeypatch.setattr(card, "read_conditions", lambda _: Conditions(throttled=("power cap",)))
    versions = environment.versions.installed_versions() | {"cuda": "13.0"}
    monkeypatch.setattr(environment, "_versions", lambda _: versions)
    monkeypatch.setattr(process, "BOOT_SCRIPT", ROOT / "tests" / "gate" / "torchless_worker.py")
    (tmp_path / "met").mkdir()
    monkeypatch.setenv("MET", str(tmp_path / "met"))
    config = '{"attnbench": {"sources": ["src"]}}'
    repo.commit(
        "base", {"asv.conf.json": config, "src/stated.py": KERNELS, "configs/a.yaml": SWEEP}
    )
    monkeypatch.chdir(repo.path)
    environment.probe_environment.cache_clear()
    yield found
    environment.probe_environment.cache_clear()


def test_a_run_uses_every_card_at_once_and_keeps_peers_together(cards):
    rows = attnbench.run("a", gpus="all").rows
    assert [(row["seq_len"], row["status"]) for row in rows] == [
        (length, "ok") for length in (8, 8, 16, 16, 32, 32)
    ]
    assert all(row["backend"] == f"simulated-{row['card']}" for row in rows)
    assert len({(row["seq_len"], row["card"]) for row in rows}) == 3
    assert {row["card"] for row in rows} == {0, 1}


def test_a_gate_keeps_both_sides_on_one_card_and_replays(cards, repo, tmp_path, capfd):
    slower = KERNELS.replace("causal):\n    return 1e-3", "causal):\n    return 2e-3")
    repo.write({"src/stated.py": slower})
    saved, reports = tmp_path / "gate.json", []
    for options in ({"base": "main", "gpus": "all", "save": saved}, {"replay": [saved]}):
        with pytest.raises(typer.Exit):
            gate(as_json=True, **options)
        reports.append(json.loads(capfd.readouterr().out))
    assert reports[0] == reports[1]
    assert [case["verdict"] for case in reports[0]["cases"]] == ["same", "slower"] * 3
    cases = json.loads(saved.read_text())["cases"]
    for case in cases:
        assert case["base"]["backend"] == case["head"]["backend"] == f"simulated-{case['card']}"
    assert [case["card"] for case in cases[::2]] == [case["card"] for case in cases[1::2]]


def test_ctrl_c_stops_every_cards_worker(cards, tmp_path):
    def workers():
        return [pid for path in (tmp_path / "met").iterdir() if (pid := path.read_text())]

    def interrupt():
        while len(workers()) < 2:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        attnbench.run(impl="stated:stuck", N=[8, 16], d=8, gpus="all")
    signal.signal(signal.SIGUSR1, before)
    assert not any(Path("/proc", pid).exists() for pid in workers())


def test_cards_of_two_models_are_refused(cards):
    cards[1] = replace(cards[1], name="Another")
    for gpus, message in (("all", "A Card and Another"), ("0,1", "only `all`")):
        with pytest.raises(attnbench.UsageError, match=f"{message}.*CUDA_VISIBLE_DEVICES"):
            attnbench.run("a", gpus=gpus)


def test_only_a_sustained_case_has_energy_and_may_meet_the_power_cap(cards, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic() + 60)

    def read_millijoules(_):
        clock.now += 0.02
        return clock.now * WATTS * 1e3

    monkeypatch.setattr(card, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", read_millijoules)
    for name, seconds in (("HEAT_SECONDS", 0), ("LOOP_SECONDS", 0.3), ("COOLING_SECONDS", 0)):
        monkeypatch.setattr(supervisor, name, seconds)
    rows = attnbench.run(impl="stated:changing", N=8, d=8, timing=["cold", "sustained"]).rows
    assert [(row["joules"], row["conditions"]["throttled"]) for row in rows] == [
        (None, ["power cap"]),
        (pytest.approx(WATTS * 1e-3), []),
    ]


def test_power_is_read_between_the_counters_steps_once_the_card_is_hot():
    meter, start = PowerMeter(after_seconds=1), time.monotonic()
    for tick in range(0, 2990, 23):  # ms; the counter moves every 100, and the first 500 are cool
        counted = tick // 100 * 100
        meter.add(5000 + (WATTS * counted - 400 * min(counted, 500)) / 1e3, start + tick / 1e3)
    assert meter.watts == pytest.approx(WATTS, rel=0.012)
    assert PowerMeter(after_seconds=0).watts is None
