"""The Traffic view, on made-up counters."""

import pytest
from pytest import approx

from attnbench.operators.softmax.io_model import model_cost
from attnbench.store.records import CountersRecord
from history.made_up import hash_of, outcome, record, tiling

MINE = "<i>mine</i>"
BUDGETS = (8, 16, 32)
TRAINING = (tiling(), tiling("qkv", "keys"))


def counters(one, hbm, l2):
    counted = {"hbm_read_bytes": hbm, "hbm_write_bytes": 0, "l2_bytes": l2}
    return CountersRecord(sweep=one.sweep, id=one.case.id, **counted)


@pytest.fixture(scope="module")
def site(open_site, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    older, lengths = (
        [
            outcome(1e-3, impl=impl, n=n, tiles=(tiling(block_m=block_m),))
            for impl in ("flash", MINE)
            for n in (1024, 2048)
        ]
        for block_m in (64, 128)
    )
    budgets = [
        outcome(kb**-0.5, impl="flash-v1", sweep="sram", case={"knobs": (("sram_kb", kb),)})
        for kb in BUDGETS
    ]
    training = [
        outcome(1e-3, impl=impl, sweep="paper", case={"pass_": "both"}, tiles=TRAINING)
        for impl in ("naive", "flash")
    ]
    record(results, 0, *older)
    record(results, 1, *lengths, *budgets, *training).add_counters(
        *(counters(one, 5120 * one.case.seq_len, 10**8) for one in lengths + training),
        *(counters(one, 10**7, 2**30 // kb) for one, kb in zip(budgets, BUDGETS, strict=True)),
    )
    return open_site(results)


def test_the_model_stands_beside_the_counters_against_n(site):
    site.open("view=traffic&sweep=main")
    model, measured = site.series(3, "model"), site.series(3, "measured")
    assert model["flash"]["y"] == [10**7, 2 * 10**7]  # as recorded, whatever the model now says
    assert measured["flash"]["y"] == [5120 * 1024, 5120 * 2048]
    assert (list(model), list(measured)) == (["flash"], ["flash", MINE])  # no model of a user's
    assert MINE in site.text("[data-table=traffic]")
    flash = next(row for row in site.export("traffic") if row["Case"].startswith("flash/"))
    assert float(flash["Miss"]) == approx(10**7 / (5120 * 1024))


def test_bytes_and_time_are_fitted_against_the_budget(site):
    tiles = site.open("view=traffic&sweep=sram").text(".tile")
    assert "L2 bytes, fitted M−1.00 measured" in tiles
    assert "Runtime, fitted M−0.50 measured" in tiles


def test_executed_flops_are_set_against_each_other(site):
    rows = site.open("view=traffic").export(0)
    executed = {row["Implementation"]: int(row["Executed FLOPs (FLOP)"]) for row in rows}
    case = outcome(1, case={"pass_": "both"}).case
    assert (
        executed["flash"] == model_cost(case, "flash", TRAINING).executed_flops > executed["naive"]
    )


def test_a_commit_with_no_counters_says_so(site):
    site.open("view=traffic").page.select_option("#choose-commit", index=2)
    assert "All of these bytes are modelled" in site.settle().text()
    assert not site.series(0, "measured")


def test_each_commit_has_the_model_of_its_own_tiles(site):
    def requested(number):
        site.open(f"view=traffic&sweep=main&impl=flash&commit={hash_of(number)[:8]}")
        return site.series(1, "model")["flash"]["y"][0]

    case = outcome(1).case
    for number, block_m in enumerate([64, 128]):
        cost = model_cost(case, "flash", (tiling(block_m=block_m),))
        assert requested(number) == cost.requested_bytes
