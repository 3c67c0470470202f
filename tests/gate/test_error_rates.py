"""A quick, seeded version of tools/gate_replay.py and tools/gate_noisy_machine.py."""

import math
import random
import runpy

import pytest

from attnbench.store.saved_gates import Recording, read_recording
from attnbench.verdict.noise import pair_spread
from gate_support import make_case
from support import ROOT

replay = runpy.run_path(str(ROOT / "tools" / "gate_replay.py"))
noisy_machine = runpy.run_path(str(ROOT / "tools" / "gate_noisy_machine.py"))
GATES = 100


def synthetic_noise(durations, pairs=40):
    rng = random.Random(0)

    def case(seconds):
        ratios = (math.exp(rng.gauss(0, pair_spread(seconds))) for _ in range(pairs))
        return make_case(*ratios, seconds=seconds)

    return Recording(cases=[case(seconds) for seconds in durations])


@pytest.fixture(
    scope="module", params=[pytest.param("synthetic", marks=pytest.mark.thorough), "recorded"]
)
def noise(request):
    if request.param == "synthetic":
        return synthetic_noise([10e-6, 12e-6, 60e-6, 120e-6, 300e-6, 600e-6, 2e-3])
    if not replay["RECORDED_NOISE"].exists():
        pytest.skip("no noise has been recorded")
    return read_recording(replay["RECORDED_NOISE"])


@pytest.mark.parametrize("row", replay["ROWS"], ids=lambda row: row.name)
def test_each_row_of_the_table(noise, row):
    rates = replay["simulate"](noise, row, gates=GATES, seed=1)
    assert rates.meet(row), rates


@pytest.mark.parametrize("cases", [1, 4])
def test_a_machine_far_noisier_than_usual_is_neither_alarmed_nor_blind(cases):
    def red(slowdown):
        row = replay["Row"](name="noisy", slowdown=slowdown, noise=0.03)
        return replay["simulate"](synthetic_noise([1e-3] * cases), row, gates=GATES, seed=1).red

    assert red(0.0) == 0
    assert red(0.2) > 0.95


@pytest.mark.parametrize(("row", "times_usual", "gates"), [(0, 5, 3000), (4, 100, 600)])
def test_the_promised_rates_hold_where_noise_misleads_most(row, times_usual, gates):
    row = noisy_machine["ROWS"][row]
    rate = noisy_machine["mistake_rate"](row, times_usual, gates=gates, seed=1)
    assert rate <= row.mistake[1]
