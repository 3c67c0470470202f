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
    assert verdicts == ["faster", "same", *["removed"] * 3]
    assert "Not compared 1 of 3 own cases" in site.text(".tiles")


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
    assert site.page.locator(".finding h3 + p").all_inner_texts() == [suspects] * 2
    assert "commit 2" not in site.text(".finding")


def test_a_finding_leads_to_its_cases_to_compare_and_to_bisect(open_site, tmp_path):
    for number in (0, 1, 3):
        slowed = [outcome(1 + (number > 1) * n / 10240, n=n) for n in (1024, 2048)]
        late = outcome(1 + (number > 0), n=512)
        record(tmp_path, number, *slowed, late, outcome(1, n=64), outcome(1, impl="sdpa"))
    site = open_site(tmp_path, permissions=["clipboard-read", "clipboard-write"])
    assert site.open("d=64").findings("worse")[1] == "flash main is 10 to 20% slower (2 cases)"
    finding = site.page.locator(".finding").nth(1)
    cases = [f"flash/forward/bf16/B1-H8-N{n}-d64" for n in (2048, 1024)]

    finding.get_by_text("Copy bisect").click()
    finding.get_by_text("Copied").wait_for()
    assert site.page.evaluate("navigator.clipboard.readText()") == (
        f"attnbench bisect {hash_of(1)[:12]} {hash_of(3)[:12]} main --case {cases[0]}"
    )
    finding.get_by_text("Compare").click()
    rows = site.settle().export("compare")
    assert [(row["Case"], row["Verdict"]) for row in rows] == [(each, "slower") for each in cases]
    assert (rows[0]["Base commit"], rows[0]["Head commit"]) == (hash_of(1), hash_of(3))

    site.open()
    finding.get_by_text("Cases", exact=True).click()
    assert [row["Case"] for row in site.settle().export("change-points")] == cases
    assert [list(site.series(chart)) for chart in (0, 1)] == [["flash"]] * 2
    assert "Only the cases of: flash main is 10 to 20% slower" in site.text("#filters")
