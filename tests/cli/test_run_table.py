"""The table, on made-up measurements of a GPU."""

from attnbench.cli.comparison import compare
from attnbench.cli.run_table import run_table
from attnbench.implementations import BUILT_IN
from attnbench.measure.outcome import Outcome
from attnbench.measure.results import Ceilings, Conditions, Environment, Measurement, Tiling
from attnbench.sweep.model import Job
from attnbench.sweep.points import make_case

CEILINGS = {"cuda": Ceilings(bytes_per_second=1e12, flops_per_second={"bf16": 1e14})}
MACHINE = Environment(
    host="h", cpu="c", gpu="A Card", driver="1", python="3", torch="2", triton="3"
)


def outcome(impl, seconds, *, seq_len=1000, timer="cupti", knobs=None, **fields):
    point = {"seq_len": seq_len, "head_dim": 100, "heads": 100}
    case = make_case(point, "cuda", impl, knobs or {})
    measurement = Measurement(status="ok", timer=timer, samples=(seconds,), **fields)
    return Outcome.of(Job(sweep="s", case=case, implementation=BUILT_IN[impl]), measurement)


def table(*outcomes):
    return [
        " ".join(line.plain.split()) for line in run_table(compare(outcomes, CEILINGS), MACHINE)
    ]


def test_a_row_has_its_speed_up_and_its_shares_of_the_ceilings():
    figures = {"backend": "cudnn", "host_seconds": 24e-6, "peak_bytes": 20_000_000}
    figures["figures"] = {"error": 2e-4, "error_naive": 5e-4}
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
    assert [row.speedup for row in compare([flash, *pinned, elsewhere], {})] == [2, 1, 0.25, None]
    assert compare([flash, outcome("sdpa", 4.0), *pinned], {})[0].speedup == 4
    assert "vs SDPA: the speed-up over sdpa-cudnn" in table(flash, *pinned)


def test_a_named_baseline_is_its_default_setting_or_else_its_fastest():
    tuned = [outcome("flash", seconds, knobs={"block_m": 16 * seconds}) for seconds in (1, 2)]
    sdpa, named = outcome("sdpa", 4.0), {"s": "flash"}
    assert [row.speedup for row in compare([*tuned, sdpa], {}, named)] == [1, 0.5, 0.25]
    assert compare([sdpa, *tuned, outcome("flash", 8.0)], {}, named)[0].speedup == 2
    lines = run_table(compare([*tuned, sdpa], {}, named), MACHINE, named)
    assert "vs flash" in list(lines)[1].plain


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
