"""What a loop that keeps the best kernel reads."""

import pytest

from attnbench.core.results import Ceilings
from runs.made_up import outcome, results


def beside_sdpa(*seconds, **last):
    """`flash` on as many problems, each of which SDPA does in 10 ms."""
    rows = []
    for at, own in enumerate(seconds, 1):
        fields = last if at == len(seconds) else {}
        rows += [
            outcome("sdpa", 0.01, seq_len=at * 1000),
            outcome("flash", own, seq_len=at * 1000, **fields),
        ]
    return rows


def test_a_score_is_the_geometric_mean_of_every_speed_up():
    assert results(*beside_sdpa(0.00125, 0.005)).scores == {"sdpa": 1, "flash": pytest.approx(4)}


@pytest.mark.parametrize("status", ["skipped", "oom", "wrong"])
def test_a_case_without_a_time_costs_the_whole_score(status):
    assert results(*beside_sdpa(0.005, None, status=status, reason="no")).scores["flash"] is None


def test_a_run_that_lacks_cases_has_no_score_for_them():
    assert results(*beside_sdpa(0.005), complete=False).scores == {"sdpa": None, "flash": None}
    assert results(*beside_sdpa(0.005), left_out=["flash/x"]).scores == {"sdpa": 1, "flash": None}


def test_a_rate_far_above_the_ceiling_wins_nothing():
    run = results(*beside_sdpa(1e-4))
    assert run.rows[1]["flops_share"] == pytest.approx(4)
    table, _, answer = repr(run).partition("Fastest")
    assert "beyond the ceiling" in table
    assert ("sdpa" in answer, "flash" in answer, run.scores["flash"]) == (True, False, None)


def test_a_kernel_that_says_it_quantises_is_held_to_the_highest_ceiling():
    rates = {"bf16": 1e14, "fp8": 3e14}
    ceilings = {"cuda": Ceilings(bytes_per_second=1e12, flops_per_second=rates)}
    run = results(*beside_sdpa(1e-4, tolerance=20), ceilings=ceilings)
    assert run.scores["flash"] == pytest.approx(100)


def test_an_error_that_now_includes_rounding_is_no_regression():
    def run(error, **fields):
        figures = {"error": error, "error_max": error, "error_naive": error}
        return results(outcome("flash", 0.01, figures=figures, **fields))

    verdicts = [
        run(1e-4).compare(run(1e-3, error_has_rounding=has)).rows[0]["verdict"]
        for has in (False, True)
    ]
    assert verdicts == ["less-accurate", "same"]


def test_markdown_keeps_a_reason_as_text(tmp_path):
    reason = "<b>@all</b> | [x](y)\n# z"
    results(*beside_sdpa(None, status="error", reason=reason)).to_markdown(tmp_path / "run.md")
    lines = (tmp_path / "run.md").read_text().splitlines()
    header, row = (next(each for each in lines if word in each) for word in ("back end", "| flash"))
    assert r"&lt;b&gt;@&#8203;all&lt;/b&gt; \| \[x\](y) \# z" in row
    assert row.count(" | ") == header.count(" | ")


@pytest.mark.parametrize("complete", [True, False])
def test_the_table_says_if_the_run_was_cut_short(complete):
    assert ("cut short" in str(results(*beside_sdpa(0.005), complete=complete))) != complete
