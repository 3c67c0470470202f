"""Every view, on one synthetic history of eight commits.

flash halves its time at commit 2, fails at 3, and is 20% slower from 6. torch is upgraded at 5.
"""

from itertools import pairwise
from urllib.parse import urlencode

import pytest
from pytest import approx

from attnbench.store.records import CountersRecord
from attnbench.text.units import significant
from history.made_up import COMMIT_URL, commit, hash_of, outcome, record

FLASH = "flash/forward/bf16/B1-H8-N1024-d64"
MILLISECONDS = [2, 2, 1, None, 1, 1, 1.2, 1.2]


def scaling_sweep():
    for power in range(4):
        n, growth = 1024 << power, 2**power
        yield outcome(1e-3 * growth**2, n=n, sweep="scaling", peak_bytes=10**6 * growth)
        naive = {"impl": "naive", "n": n, "sweep": "scaling"}
        if power < 3:
            yield outcome(4e-3 * growth**2, **naive, peak_bytes=10**7 * growth**2)
        else:
            yield outcome(status="oom", reason="wanted 137 GB", **naive)


def block_sweep():
    def cell(m, n, seconds=None, **measured):
        knobs = {"head_dim": 128, "knobs": (("block_m", m), ("block_n", n))}
        return outcome(seconds, sweep="blocks", case=knobs, **measured)

    yield from (cell(64, 32, 3e-3), cell(64, 64, 2.5e-3), cell(128, 32, 2e-3))
    yield cell(128, 64, status="skipped", reason="needs more shared memory")
    yield outcome(2.5e-3, sweep="blocks", case={"head_dim": 128})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for number, time in enumerate(MILLISECONDS):
        flash = outcome(time / 1000) if time else outcome(status="wrong", reason="off by 0.3")
        outcomes = [flash, outcome(1.5e-3, impl="sdpa-cudnn")]
        if number == 7:  # older commits lack these sweeps
            outcomes += [*scaling_sweep(), *block_sweep()]
            outcomes.append(outcome(9.0, sweep="cpu", timer="interpreter", case={"device": "cpu"}))
        writer = record(folder, number, *outcomes, torch="2.11" if number < 5 else "2.12")
    counted = {"hbm_read_bytes": 15 * 10**6, "hbm_write_bytes": 5 * 10**6, "l2_bytes": 10**8}
    writer.add_counters(CountersRecord(sweep="main", id=FLASH, **counted))
    record(folder, commit(7), outcome(3.6e-3), machine="slow", started=1)
    return folder


@pytest.fixture(scope="module")
def site(open_site, results):
    return open_site(results, asv_link="asv/index.html", viewport={"width": 1440, "height": 900})


def test_overview(site):
    site.open()
    assert site.text(".headline").startswith("1 thing to act on")
    assert f"Latest commit {hash_of(7)[:8]} commit 7" in site.text(".headline")
    worse = f"flash main is 20% slower (1 case) {hash_of(6)[:8]} commit 6 noise 3%"
    assert site.text("[data-kind=worse]").startswith(worse)
    assert site.findings("better") == ["flash main is 2.00× faster (1 case)"]
    peers = [(row["Peer"], float(row["Speed-up"])) for row in site.export("peers")]
    assert peers == [("sdpa-cudnn", 1.25)]  # and never naive
    reasons = {row["Status"]: row["Reason"] for row in site.export("not-measured")}
    assert reasons["out of memory"] == "wanted 137 GB"
    assert reasons.keys() == {"out of memory", "skipped", "not timed"}
    assert site.page.get_by_text("asv's pages").get_attribute("href") == "asv/index.html"


def test_history(site):
    site.open("view=history&sweep=main")
    line = site.series()["flash"]
    assert line["y"] == [time and approx(time / 1000) for time in MILLISECONDS]
    assert "commit 6" in line["tips"][6]
    band = site.series(role="band")["flash"]["y"]
    assert band[:7] == approx([1.98e-3, 1.98e-3, 0.99e-3, 1.01e-3, 2.02e-3, 2.02e-3, None])
    assert site.drawn(".textpoint") == ["2.00× faster", "1.20× slower"]
    failed = site.series(role="failed")["flash"]
    assert failed["x"] == [hash_of(3)[:8]] and "off by 0.3" in failed["tips"][0]
    assert site.drawn(".shape-label-text") == ["torch 2.11 → 2.12"]
    assert "1.2ms" in site.drawn(".ytick")


def test_zoom_and_hidden_series_are_in_the_link(site):
    page = site.open("view=history&sweep=main").page
    line = page.locator(".cartesianlayer .xy .trace:has(.js-line)").last.locator(".point")
    left, right = (line.nth(at).bounding_box() for at in (4, 7))
    page.mouse.move(left["x"] - 20, left["y"] - 40)
    page.mouse.down()
    page.mouse.move(right["x"] + 20, left["y"] - 40, steps=3)
    page.mouse.up()
    page.wait_for_url("**/*zoom-*")
    page.locator(".legend .traces", has_text="flash").click()
    page.wait_for_url("**/*hide-*")

    page.reload()
    assert site.settle().drawn(".xtick") == [hash_of(number)[:8] for number in (4, 5, 6, 7)]
    assert {name: each["visible"] for name, each in site.series().items()} == {
        "flash": "legendonly",
        "sdpa-cudnn": True,
    }
    assert not site.drawn(".textpoint")  # its change points went with it
    page.locator(".modebar-btn[data-title=Autoscale]").dispatch_event("click")
    page.wait_for_url(lambda url: "zoom-" not in url)
    assert len(site.drawn(".xtick")) == 8


def test_a_point_shows_its_subject_and_opens_its_diff(site):
    site.open("view=history&sweep=main&impl=sdpa-cudnn")
    site.page.evaluate("() => { window.open = (url) => (window.opened = url) }")
    point = site.page.locator(".plot .point").nth(4)
    point.hover(force=True)
    assert "commit 4" in site.page.locator(".hovertext").text_content()
    point.click(force=True)
    assert site.page.wait_for_function("window.opened").json_value() == COMMIT_URL + hash_of(4)


def test_rates_rise_when_time_falls_and_say_where_bytes_come_from(site):
    site.open("view=history&sweep=main&metric=flops")
    assert site.series()["flash"]["y"][1:3] == approx([5e11, 1e12])
    assert site.drawn(".textpoint") == ["2.00× faster", "1.20× slower"]

    line = site.open("view=history&sweep=main&metric=bandwidth").series()["flash"]
    assert line["y"][6:] == [significant(size / 1.2e-3, 6) for size in (1e7, 2e7)]
    assert "model" in line["tips"][6]
    assert "counters" in line["tips"][7]
    assert "minimum (sdpa-cudnn)" in site.text(".card header")


def test_the_interpreters_time_is_never_shown(site):
    for view in site.views("sweep=cpu"):
        assert site.page.locator(".js-plotly-plot").count() == 0
        assert "9 s" not in site.text()
        if view == "traffic":  # no advice to count what a CPU cannot
            assert "attnbench traffic" not in site.text()


def test_scaling(site):
    rows = {row["Implementation"]: row for row in site.open("view=scaling").export("scaling")}
    exponents = {
        impl: [float(row[f"{what} grows as (power of N)"]) for what in ("Runtime", "Peak memory")]
        for impl, row in rows.items()
    }
    assert exponents == {"flash": approx([2, 1]), "naive": approx([2, 2])}
    assert "out of memory at N=8k" in site.text("[data-table=scaling]")
    assert site.series(1)["naive"]["y"] == [1e7, 4e7, 16e7, None]
    # On logarithmic axes, a power of N is a straight line with even steps.
    markers = site.page.locator(".plot").first.locator(".scatterlayer .point").all()[:4]
    steps = [
        (b["x"] - a["x"], b["y"] - a["y"]) for a, b in pairwise(m.bounding_box() for m in markers)
    ]
    assert steps == [approx(steps[0], abs=0.3)] * 3 and steps[0][0] > 0 > steps[0][1]


def test_roofline(site):
    site.open("view=roofline&sweep=main")
    roof = site.series()["roof"]
    assert (roof["x"][1], roof["y"][1]) == (40, 4e12)
    flash = site.series()["flash"]
    assert (flash["x"], flash["y"]) == ([50], approx([1e9 / 1.2e-3]))
    row = next(row for row in site.export("roofline") if row["Case"] == FLASH)
    assert float(row["Of the roof"]) == approx(1e9 / 1.2e-3 / 4e12)
    assert (row["Roof"], row["Bytes from"]) == ("compute", "counters")

    site.open(f"view=roofline&sweep=main&commit={hash_of(0)[:8]}")
    assert site.series()["flash"]["y"] == approx([5e11])


def test_block_sizes(site):
    site.open("view=blocks")
    cells = site.series()["settings"]
    assert sorted(zip(cells["y"], cells["x"], cells["text"], strict=True)) == [
        (0, 0, "3 ms<br>1.50×"),
        (0, 1, "2.5 ms<br>1.25×"),
        (1, 0, "2 ms<br>★ best"),
        (1, 1, "skipped"),
        (2, 0.5, "default · 2.5 ms<br>1.25×"),
    ]


def verdicts(site, address):
    rows = site.open(f"view=compare&sweep=main&{address}").export("compare")
    return {
        row["Case"].split("/")[0]: (row["Change (head / base)"], row["Verdict"]) for row in rows
    }


def test_compare(site):
    gain = f"base={hash_of(1)[:8]}&head={hash_of(2)[:8]}"
    assert verdicts(site, gain) == {"flash": ("0.5", "faster"), "sdpa-cudnn": ("1", "same")}
    assert verdicts(site, f"{gain}&metric=flops")["flash"] == ("2", "faster")
    assert verdicts(site, f"head={hash_of(3)[:8]}")["flash"] == ("", "broken")
    ratio, verdict = verdicts(site, "metric=bandwidth")["flash"]  # only its bytes were counted anew
    assert (float(ratio), verdict) == (approx(2, rel=1e-4), "same")
    ratio, verdict = verdicts(site, "machine=slow&base-machine=box")["flash"]
    assert (float(ratio), verdict) == (approx(3), "slower")
    assert "commit 7 · on box Head:" in site.text(".card h2") and "on slow" in site.text(".card h2")
    assert site.text("tbody .case-id").startswith("main: flash/")
    assert "No results for 0000" in site.open("view=compare&base=0000").text()


def test_compare_never_runs_backwards(site):
    first, second, last = (hash_of(number)[:8] for number in (1, 2, 7))
    assert verdicts(site, f"base={second}&head={first}")["flash"] == ("0.5", "faster")
    site.open("view=compare&sweep=main").page.select_option("#choose-head", second)
    assert site.settle().page.input_value("#choose-base") == first
    site.page.select_option("#choose-base", hash_of(4)[:8])
    assert site.settle().page.input_value("#choose-head") == last


def test_the_keyboard_filters_and_sorts(site):
    site.open("view=compare").page.focus("#choose-sweep")
    site.page.keyboard.press("m")
    site.page.wait_for_url("**/*sweep=main*")
    assert site.settle().page.evaluate("document.activeElement.id") == "choose-sweep"
    site.page.get_by_role("button", name="Head").focus()
    for first in ("sdpa-cudnn", "flash"):
        site.page.keyboard.press("Enter")
        assert site.text("tbody tr").startswith(f"main: {first}")
    site.page.focus("#tab-overview")
    site.page.keyboard.press("Enter")
    site.page.wait_for_url("**/*view=overview*sweep=main*")


def test_a_click_after_typing_a_filter_is_not_lost(site):
    page = site.open("view=compare").page
    page.locator("#choose-case").press_sequentially("cudnn")
    assert site.settle().page.locator("tbody tr").count() == 1
    page.locator(".case-id").click(delay=100)
    assert site.settle().text("#tabs [aria-current]") == "History"


def test_choices_outlast_a_visit_to_another_tab(site):
    choices = {"sweep": "main", "base": hash_of(1)[:8], "head": hash_of(2)[:8]}
    page = site.open(f"view=compare&metric=flops&{urlencode(choices)}").page
    for tab in ("roofline", "compare"):
        page.click(f"#tab-{tab}")
        site.settle()
    assert {name: page.input_value(f"#choose-{name}") for name in choices} == choices
    assert site.text(".switch [aria-current]") == "Throughput"


@pytest.mark.parametrize(
    ("address", "cases"),
    [
        ("impl=naive", 4),
        ("d=128", 5),
        ("pass=forward&dtype=bf16&causal=false", 16),
        ("case=n2048", 2),
    ],
)
def test_filters_live_in_the_address(site, address, cases):
    assert len(site.open(f"view=compare&{address}").export("compare")) == cases


def test_filters_that_match_nothing_say_so(site):
    assert "No case matches" in site.open("causal=true").text()
    assert "No results for the machine gone" in site.open("machine=gone").text()


def test_on_a_dark_phone_nothing_overflows_and_colours_stay(open_site, results):
    phone = open_site(results, viewport={"width": 400, "height": 800}, color_scheme="dark")
    colours = set()
    page = phone.page
    for view in phone.views():
        assert page.evaluate("document.documentElement.scrollWidth") == 400, view
        if view in ("leaderboard", "history", "scaling", "roofline"):
            colours.add(phone.series()["flash"]["color"])
    assert len(colours) == 1
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(14, 18, 23)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(245, 246, 248)"
    paper = phone.settle().page.locator(".main-svg").first
    assert paper.evaluate("svg => svg.style.background") == "rgb(255, 255, 255)"
