"""Every view, on one synthetic history of eight commits.

flash halves its time at commit 2, fails at 3, and is 20% slower from 6. torch is upgraded at 5.
"""

from urllib.parse import quote

import pytest
from pytest import approx

from attnbench.measure.results import Kernel
from attnbench.store.records import CountersRecord
from history.made_up import COMMIT_URL, commit, hash_of, outcome, record

FLASH = "flash/forward/bf16/B1-H8-N1024-d64"
MILLISECONDS = [2, 2, 1, None, 1, 1, 1.2, 1.2]
VIEWS = ["overview", "history", "scaling", "roofline", "traffic", "blocks", "compare"]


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
        kernels = (Kernel(name="k", registers=m, shared_bytes=n),)
        return outcome(seconds, sweep="blocks", case=knobs, kernels=kernels, **measured)

    yield from (cell(64, 32, 3e-3), cell(64, 64, 2.5e-3), cell(128, 32, 2e-3))
    yield cell(128, 64, status="skipped", reason="needs more shared memory")
    default = (Kernel(name="k", registers=64, shared_bytes=64),)
    yield outcome(2.5e-3, sweep="blocks", case={"head_dim": 128}, kernels=default)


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
    assert f"{hash_of(7)[:8]} commit 7" in site.text(".headline")
    assert f"+20.0% slower {hash_of(6)[:8]} commit 6" in site.text("[data-table=open-regressions]")
    assert f"−50.0% faster {hash_of(2)[:8]} commit 2" in site.text("[data-table=recent-gains]")
    peers = {row["Peer"]: float(row["Speed-up"]) for row in site.export("peers")}
    assert peers == approx({"sdpa-cudnn": 1.25, "naive": 4})
    reasons = {row["Status"]: row["Reason"] for row in site.export("not-measured")}
    assert reasons["out of memory"] == "wanted 137 GB"
    assert reasons.keys() == {"out of memory", "skipped", "not timed"}
    assert site.page.get_by_text("asv's pages").get_attribute("href") == "asv/index.html"


def test_a_regression_leads_to_its_history(site):
    site.open().page.locator("[data-table=open-regressions] .case-id").click()
    site.settle()
    assert f"case={quote(FLASH, safe='')}" in site.page.url
    assert list(site.traces(meta="line")) == ["flash"]


def test_history(site):
    site.open("view=history&sweep=main")
    line = site.traces(meta="line")["flash"]
    assert line["y"] == [time and approx(time / 1000) for time in MILLISECONDS]
    assert "commit 6" in line["hovertext"][6]
    assert site.traces(meta="band")["flash"]["y"][:6] == approx(
        [1.98e-3, 1.98e-3, 0.99e-3, 1.01e-3, 2.02e-3, 2.02e-3]
    )
    assert site.traces(meta="changes")["flash"]["text"] == ["−50.0%", "+20.0%"]
    failure = site.traces(meta="failures")["flash"]
    assert failure["x"] == [3]
    assert "off by 0.3" in failure["hovertext"][0]
    assert site.page.locator(".chart .annotation").all_text_contents() == ["torch 2.11 → 2.12"]
    assert "1.2 ms" in site.page.locator(".ytick").all_text_contents()


def test_a_point_shows_its_subject_and_opens_its_diff(site):
    site.open("view=history&sweep=main&impl=sdpa-cudnn")
    site.page.evaluate("() => { window.open = (url) => (window.opened = url) }")
    point = site.page.locator(".scatterlayer .point").nth(4)
    point.hover(force=True)
    assert "commit 4" in site.page.locator(".hovertext").text_content()
    point.click(force=True)
    assert site.page.wait_for_function("window.opened").json_value() == COMMIT_URL + hash_of(4)


def test_rates_rise_when_time_falls_and_say_where_bytes_come_from(site):
    site.open("view=history&sweep=main&metric=flops")
    assert site.traces(meta="line")["flash"]["y"][1:3] == approx([5e11, 1e12])
    assert "2.00×, faster" in site.traces(meta="changes")["flash"]["hovertext"][0]

    line = site.open("view=history&sweep=main&metric=bandwidth").traces(meta="line")["flash"]
    assert line["y"][6:] == approx([1e7 / 1.2e-3, 2e7 / 1.2e-3])
    assert "model" in line["hovertext"][6]
    assert "counters" in line["hovertext"][7]
    assert "minimum (sdpa-cudnn)" in site.text(".card header")


def test_the_interpreters_time_is_never_shown(site):
    for view in VIEWS:
        site.open(f"view={view}&sweep=cpu")
        assert site.page.locator(".chart").count() == 0
        assert "9.00 s" not in site.text()


def test_scaling(site):
    rows = {row["Implementation"]: row for row in site.open("view=scaling").export("scaling")}
    exponents = {
        impl: [float(row[f"{what} grows as (power of N)"]) for what in ("Runtime", "Peak memory")]
        for impl, row in rows.items()
    }
    assert exponents == {"flash": approx([2, 1]), "naive": approx([2, 2])}
    assert rows["naive"]["Out of memory from"] == "8192"
    assert site.traces(chart=1)["naive"]["y"] == [1e7, 4e7, 16e7, None]
    layout = site.page.locator(".chart").first.evaluate("chart => chart.layout")
    assert (layout["xaxis"]["type"], layout["yaxis"]["type"]) == ("log", "log")
    assert layout["annotations"][0]["text"] == "naive: out of memory"


def test_roofline(site):
    site.open("view=roofline&sweep=main")
    roof = site.traces(meta="roof")["bf16 roof"]
    assert (roof["x"][1], roof["y"][1]) == (40, 4e12)
    flash = site.traces()["flash"]
    assert (flash["x"], flash["y"]) == ([50], approx([1e9 / 1.2e-3]))
    row = next(row for row in site.export("roofline") if row["Case"] == FLASH)
    assert float(row["Of the roof"]) == approx(1e9 / 1.2e-3 / 4e12)
    assert (row["Roof"], row["Bytes from"]) == ("compute", "counters")

    site.open(f"view=roofline&sweep=main&commit={hash_of(0)[:8]}")
    assert site.traces()["flash"]["y"] == approx([5e11])


def test_block_sizes(site):
    site.open("view=blocks")
    chart = site.page.locator(".chart").evaluate("chart => [chart.data[0].z, chart.layout]")
    assert chart[0] == [approx([1.5, 1.25]), [1, None]]
    labels = {(note["y"], note["x"]): note["text"] for note in chart[1]["annotations"]}
    assert labels[1, 0].endswith("best")
    assert labels[0, 1].endswith("default")
    assert labels[1, 1] == "does not<br>fit"


def verdicts(site, address):
    rows = site.open(f"view=compare&sweep=main&{address}").export("compare")
    return {
        row["Case"].split("/")[0]: (row["Change (head / base)"], row["Verdict"]) for row in rows
    }


def test_compare(site):
    gain = f"base={hash_of(1)[:8]}&head={hash_of(2)[:8]}"
    assert verdicts(site, gain) == {"flash": ("0.5", "better"), "sdpa-cudnn": ("1", "same")}
    assert verdicts(site, f"{gain}&metric=flops")["flash"] == ("2", "better")
    assert verdicts(site, f"head={hash_of(3)[:8]}")["flash"] == ("", "broken")
    assert verdicts(site, "metric=bandwidth")["flash"] == ("", "bytes differ in source")
    ratio, verdict = verdicts(site, "machine=slow&base-machine=box")["flash"]
    assert (float(ratio), verdict) == (approx(3), "worse")
    assert "No results for 0000" in site.open("view=compare&base=0000").text()


def test_the_keyboard_filters_and_sorts(site):
    site.open("view=compare").page.focus("#choose-sweep")
    site.page.keyboard.press("m")
    site.page.wait_for_url("**/*sweep=main")
    assert site.settle().page.evaluate("document.activeElement.id") == "choose-sweep"
    site.page.get_by_role("button", name="Head").focus()
    for first in ("sdpa-cudnn", "flash"):
        site.page.keyboard.press("Enter")
        assert site.text("tbody tr").startswith(first)
    site.page.focus("#tab-overview")
    site.page.keyboard.press("Enter")
    site.page.wait_for_url("**/*view=overview&sweep=main")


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
    assert site.open(f"view=compare&{address}").page.locator("tbody tr").count() == cases


def test_filters_that_match_nothing_say_so(site):
    assert "No case matches" in site.open("causal=true").text()
    assert "No results for the machine gone" in site.open("machine=gone").text()


def test_on_a_dark_phone_nothing_overflows_and_colours_stay(open_site, results):
    phone = open_site(results, viewport={"width": 400, "height": 800}, color_scheme="dark")
    colours = set()
    for view in VIEWS:
        page = phone.open(f"view={view}").page
        assert page.evaluate("document.documentElement.scrollWidth") == 400, view
        if view in ("history", "scaling", "roofline"):
            flash = phone.traces(meta="line" if view == "history" else None)["flash"]
            colours.add(flash["marker"]["color"])
    assert len(colours) == 1
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(14, 18, 23)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(245, 246, 248)"
