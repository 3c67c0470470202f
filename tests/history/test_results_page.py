import runpy

from history.made_up import hash_of, outcome, record
from support import ROOT

tool = runpy.run_path(str(ROOT / "tools" / "results_page.py"))


def page_of(records):
    return tool["page"](tool["read_sweeps"](records))


def test_the_page_is_that_of_the_committed_records():
    written = tool["PAGE"].read_text("utf-8")
    assert written == page_of(tool["RECORDS"]), "run `python tools/results_page.py`"


def test_wins_and_losses_stand_beside_the_best_peer_of_the_latest_commit(tmp_path):
    fa3 = {"impl": "fa3", "library": "fa3 3.0"}
    record(tmp_path, 0, outcome(1e-6), outcome(1, impl="sdpa"))
    record(
        tmp_path,
        1,
        *(outcome(1e-3), outcome(4e-3, impl="sdpa"), outcome(2e-3, **fa3)),
        *(outcome(1e-6, impl="naive"), outcome(1e-6, case={"knobs": (("block_m", 64),)})),
        *(outcome(8e-3, n=2048), outcome(1e-3, n=2048, impl="sdpa")),
        *(outcome(1.01e-3, n=4096, tolerance=2.0), outcome(1e-3, n=4096, **fa3)),
        *(outcome(status="oom", n=8192), outcome(1e-3, n=8192, **fa3)),
        *(outcome(1e-3, n=256), outcome(status="skipped", n=256, **fa3)),
    )
    page = page_of(tmp_path)
    for line in [
        "| [main](#main) | `fa3`, `sdpa` | 1–1–2 (1 not run, tolerance ×2) | 1.59× slower "
        "| 8.00× slower |",
        "| `sdpa` | forward | 1–0–1 | 1.41× slower | 8.00× slower |",
        "| N=1k | 1 ms | 1 TFLOP/s | `fa3` 2 ms | 2.00× faster |",
        "| N=4k | 1.01 ms, tolerance ×2 | 15.8 TFLOP/s | `fa3` 1 ms | 1.01× slower (tie) |",
        "| N=8k | out of memory | – | `fa3` 1 ms | – |",
        "| N=256 | 1 ms | 2.5 GB/s | none ran it | – |",
        f"`ATTNBENCH_SWEEPS=main asv run {hash_of(1)[:8]}^!`",
        "torch 2.11, triton 3, fa3 3.0 |",
    ]:
        assert line in page


def test_a_large_sweep_is_summed_up_with_its_worst_case(tmp_path):
    cases = [
        outcome(seconds, impl=impl, n=1024 << power, case={"head_dim": d})
        for d in (64, 128)
        for power in range(7)
        for impl, seconds in [("flash", 2 if (d, power) == (128, 3) else 0.5), ("sdpa", 1)]
    ]
    record(tmp_path, 0, *cases)
    assert page_of(tmp_path).splitlines()[-2:] == [
        "| d=64 | 2 GFLOP/s to 8.19 TFLOP/s | `sdpa` | 7–0–0 | 2.00× faster | 2.00× faster |",
        "| d=128 | 2 GFLOP/s to 8.19 TFLOP/s | `sdpa` | 6–0–1 | 1.64× faster | 2.00× slower |",
    ]


def test_scattered_shapes_are_summed_up_by_kind_beside_the_worst(tmp_path):
    cases = [
        outcome(seconds, impl=impl, case={"head_dim": d, "pass_": pass_})
        for d in range(8, 136, 8)
        for pass_ in ("forward", "backward")
        for impl, seconds in [("flash", 2 if d == 96 else 0.5), ("sdpa", 1)]
    ]
    record(tmp_path, 0, *cases)
    summary, worst = page_of(tmp_path).split("The worst:")
    for kind in ("dense prefill", "dense backward"):
        assert f"| {kind} | 500 MFLOP/s to 2 GFLOP/s | `sdpa` | 15–0–1 |" in summary
    rows = worst.strip().splitlines()[2:]
    assert len(rows) == 3 and "d=96" in rows[0] and rows[0].endswith("2.00× slower |")


def test_a_captured_models_layers_share_a_row_and_host_times_are_medians(tmp_path):
    cases = [
        outcome(seconds, impl=impl, host_seconds=host, case={"features": (("inputs", call),)})
        for layer in range(9)
        for call in [f"model.safetensors#{layer}"]
        for impl, seconds, host in [("flash", 1 + layer, 1e-5 * 2**layer), ("sdpa-cudnn", 9, 2e-5)]
    ]
    record(tmp_path, 0, *cases)
    page = page_of(tmp_path)
    assert "| forward | 160 µs | 20 µs |" in page
    assert "| `sdpa-cudnn` | 8–1–0 |" in page.splitlines()[-1]


def test_a_sweep_within_another_is_left_out_and_a_wrong_peer_is_named(tmp_path):
    cases = [
        outcome(seconds, impl=impl, n=n, sweep=sweep)
        for sweep, n in [("whole", 1024), ("whole", 2048), ("part", 2048)]
        for impl, seconds in [("flash", 1), ("sdpa", 2)]
    ]
    record(tmp_path, 0, *cases, outcome(status="wrong", impl="sdpa-flash", sweep="whole"))
    page = page_of(tmp_path)
    assert "## whole" in page and "## part" not in page
    assert "no time: `sdpa-flash/forward/bf16/B1-H8-N1024-d64`." in page


def test_sdpa_with_a_dense_mask_counts_only_where_it_beats_a_peer(tmp_path):
    masked, fa3 = {"impl": "sdpa", "dense_mask": True}, {"impl": "fa3", "library": "fa3 3.0"}
    record(
        tmp_path,
        0,
        *(outcome(1), outcome(2, impl="sdpa")),
        *(outcome(1, n=2048), outcome(100, n=2048, **masked)),
        *(outcome(1, n=4096), outcome(2, n=4096, **masked), outcome(9, n=4096, **fa3)),
    )
    page = page_of(tmp_path)
    assert "| `fa3`, `sdpa` | 2–0–0 | 2.00× faster |" in page
    assert "| `sdpa` | forward | 1–0–0 | 2.00× faster |" in page
    assert "`sdpa` 2 s, dense mask |" in page
