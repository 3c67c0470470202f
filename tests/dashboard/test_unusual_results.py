from xml.etree import ElementTree

from attnbench.measure.results import Conditions
from history.made_up import commit, outcome, record, record_series, write_asv, write_units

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
    assert "flash against sdpa 2.00×" in texts["overview"]
    assert "Changes show from the second commit on" in texts["overview"]
    assert "1 problem reading the results" in texts["overview"]
    assert "1.2 ms" in texts["history"]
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
    assert "2.00× better" in site.open().text("[data-table=recent-gains]")
    assert "one result so far" in texts["overview"]
    assert 'direction unknown for the unit "widgets"' in texts["history"]
    assert "100 GB/s 200 GB/s 2.00× better" in texts["compare"]
    assert "200 widgets 2.00× higher 1.05× direction unknown" in texts["compare"]


def test_a_hand_written_benchmark_stands_beside_the_sweeps(open_site, tmp_path):
    for number in range(6):
        record(tmp_path, number, outcome(1e-3), outcome(2e-3, impl="sdpa"))
        write_asv(tmp_path, number, {"io.time_read": 1 + number // 3}, env="torch2.11")
    write_units(tmp_path, {"io.time_read": "seconds"})
    overview = texts_of(open_site(tmp_path))["overview"]
    assert "flash against sdpa 2.00×" in overview and "io.time_read" in overview


def test_a_peer_that_replayed_another_capture_is_no_rival(open_site, tmp_path):
    runs = (("flash", "new", 1e-3), ("sdpa", "new", 2e-3), ("flex", "old", 3e-3))
    record(tmp_path, 0, *(outcome(t, impl=n, case={"inputs_digest": d}) for n, d, t in runs))
    overview = open_site(tmp_path).open().text()
    assert "flash against sdpa" in overview and "flash against flex" not in overview


def test_users_text_stays_text(open_site, tmp_path):
    impl = "=<b>mine<b>"
    for number in range(4):
        failure = outcome(status="error", reason=f"@SUM(1) {MARKUP}", impl=impl, n=2048)
        timed = outcome(1 + number // 2, impl=impl, sweep="-1+1")
        record(tmp_path, commit(number, MARKUP), timed, failure, machine="<i>box")
    site = open_site(tmp_path, viewport={"width": 1440, "height": 900})
    for _ in site.views():
        assert site.page.locator("main img, main i, a[href=x], svg a").count() == 0

    assert MARKUP in site.open().text(".headline")
    (row,) = site.export("failing")
    assert row["Reason"] == f"'@SUM(1) {MARKUP}"
    assert row["Case"].startswith(f"'{impl}/")

    site.open("view=history").page.locator(".plot svg > .marker").first.hover(force=True)
    assert MARKUP in site.text(".tip")
    assert site.drawn(".legend") == [impl]
    words = list(ElementTree.parse(site.save("SVG")).getroot().itertext())
    assert impl in words and any(each.endswith("on <i>box") for each in words)
    assert site.export("change-points")[0]["Sweep"] == "'-1+1"
