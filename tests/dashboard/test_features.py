"""Features, metrics and concessions reach the page with no script that names them."""

import pytest

from history.made_up import outcome, record


@pytest.fixture(scope="module")
def site(open_site, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    for number in range(4):
        figures = {"error": 1e-4 if number < 2 else 4e-4, "joules": 0.5 + number}
        capped = {"case": {"features": (("softcap", 50.0),)}, "figures": figures, "tolerance": 8.0}
        plain = [outcome(1e-3 * n / 1024, n=n) for n in (1024, 2048)]
        record(results, number, *plain, *(outcome(3e-3, n=n, **capped) for n in (1024, 2048)))
    knobs = {**capped["case"], "knobs": (("block_m", 64),)}
    record(results, 3, outcome(4e-3, **capped | {"case": knobs}))
    return open_site(results)


def test_a_feature_makes_its_own_panel_with_its_own_title(site):
    titles = site.open("view=scaling").page.locator("section.card h2").all_inner_texts()
    assert titles == ["forward · bf16 · d=64", "forward · bf16 · d=64 · softcap 50"]


def test_a_feature_has_a_filter(site):
    site.open("view=history").page.select_option("#choose-softcap", "50")
    assert site.settle().text("section.card h2").count("softcap 50") == 2
    assert site.page.locator(".chart").count() == 2


def test_error_is_followed_across_commits(site):
    assert "4.00× less accurate" in site.open().text()
    line = site.open("view=history&metric=error&softcap=50").series()["flash"]
    assert line["y"] == [1e-4, 1e-4, 4e-4, 4e-4]


def test_energy_is_offered_only_where_it_was_measured(site):
    site.open("view=history").page.click("#metric-joules")
    assert site.settle().series()["flash"]["y"] == [0.5, 1.5, 2.5, 3.5]
    assert "2J" in site.drawn(".ytick")
    assert "Energy" not in site.open("view=history&softcap=off").text(".switch")


def test_a_raised_tolerance_stands_beside_the_time(site):
    assert "tolerance ×8" in site.open("view=compare&softcap=50").text("tbody")
    line = site.open("view=history&softcap=50").series()["flash"]
    assert ["tolerance ×8" in text for text in line["tips"]] == [True] * 4
    assert "tolerance" not in site.open("view=compare&softcap=off").text("tbody")


@pytest.mark.parametrize("view", ["leaderboard", "scaling", "roofline", "blocks"])
def test_a_raised_tolerance_is_marked_on_the_chart_and_in_the_table(site, view):
    site.open(f"view={view}&softcap=50")
    assert "flash: tolerance ×8" in site.text(".chart footer")
    assert "tolerance ×8" in site.text("tbody")
    assert "tolerance" not in site.open(f"view={view}&softcap=off").text()


def test_sdpa_with_a_dense_mask_says_so_and_is_in_no_mean(open_site, tmp_path):
    masked = outcome(1e-3, n=2048), outcome(0.1, n=2048, impl="sdpa", dense_mask=True)
    record(tmp_path, 0, outcome(1e-3), outcome(2e-3, impl="sdpa"), *masked)
    site = open_site(tmp_path)
    assert [float(row["Speed-up"]) for row in site.open().export("peers")] == [2]
    assert "sdpa 100 ms (dense mask)" in site.open("view=leaderboard").text("tbody")
    assert [row["Best peer"] for row in site.export("leaderboard")] == ["sdpa", ""]
