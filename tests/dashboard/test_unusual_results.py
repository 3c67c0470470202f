import shlex
from xml.etree import ElementTree

from attnbench.core.results import Conditions, Kernel
from history.made_up import commit, hash_of, outcome, record, record_series, write_asv, write_units

MARKUP = '</script><a href="x">link</a><img src=x> &amp; %{y} {{ 1 }}'


def texts_of(site):
    return {view: site.text() for view in site.views()}


def test_no_results(open_site, tmp_path):
    (text,) = set(texts_of(open_site(tmp_path / "not-yet")).values())
    assert "No results yet" in text
    assert "asv run" in text


def test_one_commit(open_site, tmp_path):
    record(tmp_path, 0, outcome(1e-3), outcome(2e-3, impl="sdpa"))
    (tmp_path / "box" / "records" / "torn.jsonl").write_text('{"version": 1, "ki')
    texts = texts_of(open_site(tmp_path))
    assert "flash forward sdpa 1–0–0 2.00× faster" in texts["overview"]
    assert "Nothing to compare" in texts["overview"]
    assert "1 problem reading the results" in texts["overview"]
    assert "1.2ms" in texts["history"]
    assert "two or more values of seq_len" in texts["scaling"]
    assert "25% of its roof" in texts["roofline"]
    assert "choose another commit" in texts["compare"]


def test_a_step_says_what_disturbed_its_slower_side(open_site, tmp_path):
    record_series(tmp_path, [1, 1])
    record(tmp_path, 2, outcome(1.5e-3, conditions=Conditions(throttled=("power cap",))))
    assert "the slower result is marked: power cap" in open_site(tmp_path).open().text()


def test_a_plain_asv_project(open_site, tmp_path):
    for number in range(101):  # the last lies in a second file of data
        figure = 100 if number < 100 else 200
        figures = {"io.track_rate": figure, "io.track_odd": figure, "io.track_zero": 0}
        write_asv(tmp_path, number, figures | {"db.time_broken": None})
    write_units(tmp_path, {"io.track_rate": "GB/s", "io.track_odd": "widgets"})
    site = open_site(tmp_path)
    texts = texts_of(site)
    assert "2.00× better" in texts["history"] and "one result so far" in texts["history"]
    assert 'direction unknown for the unit "widgets"' in texts["history"]
    assert "100 GB/s 200 GB/s 2.00× better" in texts["compare"]
    assert "200 widgets 2.00× higher 5% inconclusive" in texts["compare"]


def test_a_hand_written_benchmark_stands_beside_the_sweeps(open_site, tmp_path):
    for number in range(6):
        record(tmp_path, number, outcome(1e-3), outcome(2e-3, impl="sdpa"))
        write_asv(tmp_path, number, {"io.time_read": 1 + number // 3}, env="torch2.11")
    write_units(tmp_path, {"io.time_read": "seconds"})
    overview = texts_of(open_site(tmp_path))["overview"]
    assert "sdpa 1–0–0 2.00× faster" in overview and "io.time_read" in overview


def test_a_peer_that_replayed_another_capture_is_no_rival(open_site, tmp_path):
    runs = (("flash", "new", 1e-3), ("sdpa", "new", 2e-3), ("flex", "old", 3e-3))
    record(tmp_path, 0, *(outcome(t, impl=n, case={"inputs_digest": d}) for n, d, t in runs))
    assert [row["Peer"] for row in open_site(tmp_path).open().export("peers")] == ["sdpa"]


def test_users_text_stays_text(open_site, tmp_path):
    impl = "=<b>mine<b>"
    for number in range(4):
        failure = outcome(status="error", reason=f"@SUM(1) {MARKUP}", impl=impl, n=2048)
        timed = {"impl": impl, "sweep": "-1+1", "figures": {"error": 1e-4}}
        kernels = (Kernel(name=MARKUP, seconds=1),)
        settings = [
            outcome(1 + number // 2, **timed, kernels=kernels, case={"knobs": knobs})
            for knobs in ((), (("<i>k", "<a href='x'>v</a>"),))
        ]
        peer = outcome(1, **timed | {"impl": "sdpa"})
        record(tmp_path, commit(number, MARKUP), *settings, peer, failure, machine="<i>box")
    site = open_site(tmp_path, viewport={"width": 1440, "height": 900})
    styled = "tspan[style*=bold], tspan[style*=italic]"  # what plotly makes of <b> and <i>
    for view in site.views():
        assert site.page.locator(f"main img, main i, a[href=x], svg a, {styled}").count() == 0, view

    assert MARKUP in site.open().text(".headline") and MARKUP in site.text("[data-kind=failing]")
    *_, dashes, base, head, sweep = shlex.split(site.page.locator(".command").last.text_content())
    assert (dashes, base, head, sweep) == ("--", hash_of(1)[:12], hash_of(2)[:12], "-1+1")

    site.open("view=history&sweep=-1%2B1").page.locator(".plot .point").first.hover(force=True)
    site.page.locator(".hovertext").wait_for()
    assert MARKUP.replace(" ", "") in "".join(site.drawn(".hovertext")).replace(" ", "")
    assert site.drawn(".legendtext")[0] == impl
    words = list(ElementTree.parse(site.save("SVG")).getroot().itertext())
    assert impl in words and any(each.endswith("on <i>box") for each in words)
    row = site.export("change-points")[0]
    assert (row["Sweep"], row["Case"][:12]) == ("'-1+1", f"'{impl}")


def test_without_plotly_the_text_still_shows(open_site, tmp_path):
    record_series(tmp_path, [1, 1, 2])
    site = open_site(tmp_path)
    site.page.route("**/plotly.min.js*", lambda route: None)  # never answered
    assert "2.00× slower" in site.open("view=history", charts=False).text("tbody")
