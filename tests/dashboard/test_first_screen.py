"""What each view opens on, when there is more than a screen can hold."""

from itertools import product

from attnbench.store.files import append
from attnbench.store.records import EndRecord
from history.made_up import hash_of, outcome, record


def lone_shapes(count):
    """As in a sweep of random shapes, no two differ in N alone."""
    for heads, impl in product(range(1, count + 1), ("flash", "sdpa", "sdpa-cudnn")):
        shape = {"heads": heads, "kv_heads": heads}
        yield outcome(1e-3, impl=impl, n=100 + heads, sweep="assorted", case=shape)


def sweeps_of_charts(site):
    return [text.split()[0] for text in site.page.locator(".columns header p").all_inner_texts()]


def test_the_leaderboard_opens_on_grids_however_many_lone_shapes_there_are(open_site, tmp_path):
    grids = [
        outcome(1e-3, impl=impl, n=n, sweep=pass_, case={"pass_": pass_})
        for pass_, impl, n in product(("backward", "forward"), ("flash", "sdpa"), (512, 1024, 2048))
    ]
    by_chance = outcome(1e-3, n=77, sweep="assorted")  # makes one panel with two N
    record(tmp_path, 0, *lone_shapes(10), by_chance, *grids)
    site = open_site(tmp_path).open("view=leaderboard")
    assert sweeps_of_charts(site)[:3] == ["forward", "backward", "assorted"]
    assert "assorted" not in site.text("tbody tr:first-child")


def test_compare_opens_on_the_latest_base_that_shares_cases_with_the_head(open_site, tmp_path):
    record(tmp_path, 0, outcome(2e-3))
    record(tmp_path, 1, outcome(2e-3), outcome(1e-3, n=64), *lone_shapes(1))
    for number in range(2, 103):  # more than one file of the page's data holds
        record(tmp_path, number, *lone_shapes(1))
    record(tmp_path, 103, outcome(1e-3), outcome(1e-3, n=64))
    site = open_site(tmp_path).open("view=compare")
    assert f"base={hash_of(1)[:8]}&head={hash_of(103)[:8]}" in site.page.url
    verdicts = [row["Verdict"] for row in site.export("compare")]
    assert verdicts == ["better", "same", *["only in base"] * 3]
    assert "Cannot tell 3 3 of them only in base" in site.text(".tiles")


def test_history_opens_on_our_own_bad_news_and_then_on_charts_with_a_history(open_site, tmp_path):
    crash = {"status": "error", "reason": "crashed"}
    for number in range(4):
        record(
            tmp_path,
            number,
            outcome(1e-3, sweep="steady"),
            outcome(1e-3 if number < 2 else 2e-3, sweep="slower"),
            outcome(1e-3, sweep="broken") if number < 3 else outcome(sweep="broken", **crash),
        )
    peer = outcome(
        impl="sdpa-flash", n=101, sweep="assorted", case={"heads": 1, "kv_heads": 1}, **crash
    )
    record(tmp_path, 3, *lone_shapes(4), peer)
    site = open_site(tmp_path).open("view=history")
    assert sweeps_of_charts(site) == ["broken", "slower", "steady", "assorted"]


def test_no_subject_is_blamed_where_several_commits_are_suspect(open_site, tmp_path):
    record(tmp_path, 0, outcome(1e-3), outcome(1e-3, n=64))
    record(tmp_path, 1, *lone_shapes(1))
    last = record(tmp_path, 2, outcome(2e-3), outcome(n=64, status="error", reason="crashed"))
    append(last.path, EndRecord())
    site = open_site(tmp_path).open()
    suspects = f"somewhere in 2 commits, {hash_of(0)[:8]}..{hash_of(2)[:8]}"
    assert site.page.locator(".headline h2").all_inner_texts() == [
        f"1 case failing, {suspects}",
        f"1 case: 2.00× slower, {suspects}",
    ]
    assert site.text("[data-table=open-regressions] [data-label=Commit]") == suspects
    assert "commit 2" not in site.text("tbody")


def test_larger_rises_in_memory_do_not_crowd_out_a_slowdown(open_site, tmp_path):
    for number in range(10):
        hungry = [
            outcome(1e-3, n=64 * at, peak_bytes=10**7 * (1 if number < at else at))
            for at in range(2, 8)
        ]
        record(tmp_path, number, *hungry, outcome(1e-3 if number < 8 else 1.2e-3))
    site = open_site(tmp_path).open()
    for place in (".headline h2", "[data-table=open-regressions] tbody tr"):
        first, second, *_ = site.page.locator(place).all_inner_texts()
        assert "1.20× slower" in first and "7.00× more memory" in second
