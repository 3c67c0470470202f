"""The table, on made-up measurements of a GPU."""

import csv
import io

import pytest

from attnbench import UsageError
from attnbench.core.results import Conditions, Tiling
from attnbench.store.baselines import compare
from runs.made_up import outcome, results

NASTY = "=HYPERLINK(0) <img src=x> \x1b[2J"


def table(*outcomes, **fields):
    return [" ".join(line.split()) for line in repr(results(*outcomes, **fields)).splitlines()]


def test_a_row_has_its_speed_up_and_its_shares_of_the_ceilings():
    figures = {"backend": "cudnn", "host_seconds": 24e-6, "peak_bytes": 20_000_000}
    figures["figures"] = {"error": 2e-4, "error_naive": 5e-4, "error_max": 1e-3}
    tiles = (Tiling(sums="o", resident="queries", block_m=64, block_n=128),)
    flash = outcome("flash", 5e-4, knobs={"block_m": 64}, tiles=tiles)
    lines = table(flash, outcome("sdpa", 1e-3, **figures))
    assert (lines[0], lines[2]) == ("s: A Card", "forward/bf16/B1-H100-N1000-d100")
    assert lines[3].startswith("flash block_m=64 – 500 µs 2.00×")
    assert lines[3].endswith("model")
    assert (
        lines[4]
        == "sdpa cudnn 1 ms 1.00× 24 µs 20 MB 2.0e-04 (0.4×) 40 TFLOP/s 40% 80 GB/s 8% minimum"
    )


def test_the_baseline_is_sdpa_or_else_the_fastest_back_end_on_the_same_problem():
    flash, elsewhere = outcome("flash", 1.0), outcome("flash", 1.0, seq_len=8)
    pinned = [outcome("sdpa-cudnn", 2.0), outcome("sdpa-math", 8.0)]
    assert [row.speedup for row in compare([flash, *pinned, elsewhere], {}, {})] == [
        2,
        1,
        0.25,
        None,
    ]
    assert compare([flash, outcome("sdpa", 4.0), *pinned], {}, {})[0].speedup == 4
    assert "The speed-ups are over sdpa-cudnn" in table(flash, *pinned)


def test_a_named_baseline_is_its_default_setting_or_else_its_fastest():
    tuned = [outcome("flash", seconds, knobs={"block_m": 16 * seconds}) for seconds in (1, 2)]
    sdpa, named = outcome("sdpa", 4.0), {"s": "flash"}
    assert [row.speedup for row in compare([*tuned, sdpa], {}, named)] == [1, 0.5, 0.25]
    assert compare([sdpa, *tuned, outcome("flash", 8.0)], {}, named)[0].speedup == 2
    assert "vs flash" in table(*tuned, sdpa, baselines=named)[1]


def test_what_an_entry_was_let_off_stands_beside_its_time():
    costly = {"prepare_seconds": 0.02, "prepare_bytes": 10**9}
    lines = table(outcome("sdpa", 1e-3, tolerance=8.0, bounded_scores=True, figures=costly))
    assert lines[3].endswith("tolerance ×8, bounded scores, prepare 20 ms and 1 GB")


def test_an_interpreted_time_is_bracketed_and_gives_no_rate():
    lines = table(outcome("flash", 2.0, timer="interpreter"), outcome("sdpa", 1e-3))
    assert lines[3] == "flash – (2 s) – – – – – – interpreter"
    assert any(line.startswith("interpreter: ") for line in lines)


def test_doubts_about_a_time_stand_beside_it():
    conditions = Conditions(throttled=("power cap",), other_processes=1, unknown=("processes",))
    lines = table(outcome("sdpa", 1e-3, timer="events", conditions=conditions))
    assert lines[3].endswith("events, throttled (power cap), shared, unknown (processes)")
    assert {"events", "throttled", "shared", "unknown"} <= {
        line.partition(":")[0] for line in lines
    }


def test_it_ends_with_the_winners_and_the_geometric_means():
    times = {8: (1e-3, 4e-3, 2e-3), 16: (1e-3, 1.01e-3, 8e-3)}
    lines = table(
        *(
            outcome(impl, seconds, seq_len=seq_len)
            for seq_len, own in times.items()
            for impl, seconds in zip(("flash", "sdpa", "flex"), own, strict=True)
        )
    )
    assert lines[lines.index("Fastest") + 1 :] == [
        "forward/bf16/B1-H100-N8-d100 flash 2.00× faster than flex",
        "forward/bf16/B1-H100-N16-d100 flash 1.01× faster than sdpa, within the noise",
        "",
        "Mean speed-up",
        "flash 2.01× over sdpa, on 2 problems",
        "flex 0.50× over sdpa, on 2 problems",
    ]


def test_a_lead_over_a_disturbed_rival_is_not_called_noise():
    shared = outcome("sdpa", 5e-3, conditions=Conditions(other_processes=1))
    lines = table(outcome("flash", 1e-3), shared)
    assert lines[lines.index("Fastest") + 1].endswith("5.00× faster than sdpa, inconclusive")


def test_without_sdpa_the_first_that_ran_is_the_baseline():
    skip = outcome("sdpa", None, status="skipped", reason="no")
    ran = outcome("flex", 4e-3), outcome("flash", 1e-3)
    assert [row["speedup"] for row in results(skip, *ran).rows] == [None, 1, 4]
    assert "vs flex" in table(skip, *ran)[1]
    assert [row["speedup"] for row in results(*ran, baselines={"s": "fa3"}).rows] == [None, None]


def test_a_sustained_row_has_its_energy():
    assert table(outcome("sdpa", 1e-3, timer="loop", figures={"joules": 0.7}))[3].endswith(
        "700 mJ a call"
    )


def test_users_text_stays_text(tmp_path):
    failed = outcome("naive", None, status="error", reason=NASTY)
    found = results(failed, outcome("flash", 1e-3, knobs={"mode": "<b>"}))
    assert "\x1b" not in repr(found)
    assert "&lt;img src=x&gt;" in found._repr_html_() and "<b>" not in found.plot().data[0].name
    found.to_csv(tmp_path / "a.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    assert [(row["reason"], row["knobs.mode"]) for row in rows] == [(f"'{NASTY}", ""), ("", "<b>")]
    assert found.rows[0]["reason"] == NASTY


def test_the_figure_has_a_bar_for_each_timed_case():
    found = results(
        *(outcome("flash", n / 1e3, seq_len=n) for n in (1, 2)),
        outcome("sdpa", 5e-3, seq_len=2),
        outcome("flash-v1", 9.0, seq_len=2, timer="interpreter"),
    )
    figure = found.plot()
    assert [(bar.name, bar.x, bar.y) for bar in figure.data] == [
        ("flash", (0, 1), (1e-3, 2e-3)),
        ("sdpa", (1,), (5e-3,)),
    ]
    assert figure.layout.xaxis.ticktext == ("N=1", "N=2")
    with pytest.raises(UsageError, match=r"cannot plot 'speed'.*speedup"):
        found.plot("speed")


def test_a_row_with_a_dense_mask_says_so_and_is_in_no_mean():
    plain = outcome("flash", 1.0), outcome("sdpa", 2.0)
    masked = outcome("flash", 1.0, seq_len=8), outcome("sdpa", 50.0, seq_len=8, dense_mask=True)
    lines = table(*plain, *masked)
    assert [line.endswith("dense mask") for line in lines if line[:5] == "sdpa "] == [False, True]
    assert lines[-1] == "flash 2.00× over sdpa, on 1 problem"
    assert [row["dense_mask"] for row in results(*masked).rows] == [False, True]
