"""What `tune` writes is what flash reads."""

from dataclasses import replace

import pytest
import torch

from attnbench.core.results import Measurement
from attnbench.measure.environment import probe_environment
from attnbench.tune.confirm import Result
from attnbench.tune.screen import Screening
from attnbench.tune.space import plan_searches, with_setting
from attnbench.tune.table import Table, read_table, write_table
from attnbench.verdict.evidence import Difference
from attnkernels import tuned
from attnkernels.hardware import Hardware
from attnkernels.problem import describe
from attnkernels.tiles import Knobs
from history.made_up import tiling
from measure.jobs import job

GPU = Hardware("Some GPU", (9, 0), 100, 2**17)
TIMED = Measurement(status="ok", timer="cupti", samples=(1e-3,), backend="hopper")


def result(n, ratio=0.9, *, margin=0.005, tuned=(), **knobs):
    default = job("flash", "cuda", seq_len=n)
    screening = Screening(
        default,
        replace(TIMED, tiles=(tiling(tuned=tuned),)),
        ((with_setting(default, tuple(knobs.items())), TIMED),),
    )
    return Result(
        screening, Difference(base=1e-3, head=ratio * 1e-3, ratio=ratio, high=ratio + margin)
    )


def table_of(*runs):
    table = Table(device=GPU.name)
    for results in runs:
        table = table.updated(results, probe_environment())
    return table


@pytest.fixture
def look_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "TABLES", tmp_path)

    def look_up(n, path="hopper", gpu=GPU, dim=64, dtype=torch.float16, causal=True, window=None):
        q = torch.empty(1, 1, n, dim, dtype=dtype, device="meta")
        problem = describe(q, q, q, causal=causal, scale=None, window=window)
        return tuned.tuned_knobs(path, problem, gpu)

    return look_up


def test_flash_takes_the_nearest_length_of_the_same_kind(tmp_path, look_up):
    table = table_of([result(1024, block_m=64), result(2048, block_n=64), result(32, block_m=16)])
    write_table(tmp_path / "gpu.json", table)
    assert read_table(tmp_path / "gpu.json", GPU.name) == table
    assert look_up(512) == look_up(1400, dim=48) == Knobs(block_m=64)
    assert look_up(1500) == look_up(4096) == Knobs(block_n=64)
    assert look_up(33) == look_up(511) == look_up(4097) == Knobs()
    others = {"path": "portable", "gpu": replace(GPU, name="Other"), "dim": 128, "window": 9}
    for name, value in {**others, "dtype": torch.float32, "causal": False}.items():
        assert look_up(1024, **{name: value}) == Knobs(), name


@pytest.mark.parametrize(
    ("n", "serves"), [(4000, True), (4097, False), (4100, True), (4352, True), (8000, True)]
)
def test_a_tall_tile_serves_other_lengths_only_if_it_pads_them_little(tmp_path, look_up, n, serves):
    table = table_of([result(4100, block_m=256)])
    write_table(tmp_path / "gpu.json", table)
    assert look_up(n) == (Knobs(block_m=256) if serves else Knobs())


def test_a_retune_changes_only_what_it_showed_to_be_faster():
    first = [result(1024, block_m=64)]
    second = [
        result(1024, 1.1, block_m=256),
        result(2048, 1.1, tuned=(("block_m", 64),), block_m=256),
        result(512, block_n=32),
        result(4096, 1.1, block_m=256),
    ]
    knobs = {entry.seq_len: entry.knobs for entry in table_of(first, second).entries}
    assert knobs == {
        1024: {"block_m": 64},
        2048: {"block_m": 64},
        512: {"block_n": 32},
        4096: {},
    }


def test_a_gain_must_be_certain_and_worth_having():
    gains = [result(1024, 0.98), result(1024, 0.98, margin=0.03), result(1024, 0.994)]
    assert [one.verdict for one in gains] == ["faster", "default", "default"]


def test_with_no_values_in_the_sweep_the_usual_ones_are_searched():
    jobs = [job("flash"), job("flash", pass_="backward"), job("naive")]
    (search,) = plan_searches(jobs)
    assert search.default == jobs[0]
    assert len({candidate.case.id for candidate in search.candidates}) == 36


def test_the_committed_tables_can_be_read():
    for path in tuned.TABLES.glob("*.json"):
        for entry in read_table(path, "").entries:
            Knobs(**entry.knobs).check()
