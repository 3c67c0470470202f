"""The committed H100 history. It begins in version 1 of the records, and must always open."""

import shutil

import pytest

from support import ROOT

RECORDED = ROOT / "reports" / "recorded"
# Measured by release 41e700f, which stored no tiles and no errors.
FIRST_TEN = (
    "a7b27a7e f3d205d0 0572288a 541dbf8a 9bcccbca 4f462090 d9eafe4d f8f7cb49 799d44c3 8327d009"
)


@pytest.fixture(scope="module")
def first_ten(open_site, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    for commit in FIRST_TEN.split():
        for path in RECORDED.glob(f"*/records/{commit}*"):
            copy = results / path.relative_to(RECORDED)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return open_site(results)


@pytest.mark.thorough
def test_every_view_has_a_table_and_all_but_the_first_a_plotly_chart(open_site):
    site = open_site(RECORDED)
    has_totals = any('"shares"' in path.read_text() for path in RECORDED.glob("*/records/*"))
    for view in site.views():
        if view == "models" and not has_totals:  # release 0.1.0 stored none
            assert "No whole model" in site.text()
            continue
        assert site.page.locator("tbody tr").count(), view
        charts = site.page.locator(".js-plotly-plot .main-svg .trace").count()
        assert bool(charts) == (view != "overview"), view


def test_the_overview_names_the_commits_behind_the_changes(first_ten):
    text = " ".join(first_ten.open().page.locator("main").text_content().split())
    assert "10 commits measured" in text
    assert "faster for N=4k (4 cases)f3d205d0 Add a warp-specialised Gluon forward pass" in text
    assert first_ten.findings("worse") == [
        "flash backward takes 65 to 66% more memory for N=4k (4 cases)"
    ]
    assert "799d44c3 Sum dQ in the same kernel" in first_ten.text("[data-kind=worse]")
    assert "in return, 1.06 to 1.16× faster on 2 of them" in first_ten.text("[data-kind=worse]")


def test_bandwidth_changes_by_its_own_ratio_and_not_the_times(first_ten):
    case = "flash/backward/bf16/B4-H16-N4096-d128"
    first_ten.open(f"view=history&metric=bandwidth&case={case}")
    row = first_ten.text("[data-table=change-points] tbody tr:last-child")
    assert row.startswith("2.59× higher, 1.99× faster") and row.endswith("162 GB/s 421 GB/s")
    first_ten.open(f"view=compare&metric=bandwidth&head=0572288a&case={case}")
    assert "162 GB/s model 421 GB/s model 2.59× higher" in first_ten.text("tbody")


def test_an_unchanged_peers_host_time_never_changes(first_ten):
    for head in FIRST_TEN.split()[1:]:
        first_ten.open(f"view=compare&metric=host&impl=sdpa-cudnn&head={head}")
        verdicts = first_ten.page.locator("td[data-label=Verdict] .badge").all_inner_texts()
        assert "same" in verdicts and set(verdicts) <= {"same", "inconclusive", "new"}, head


def test_traffic_says_what_it_cannot_model_without_tiles(first_ten):
    first_ten.open("view=traffic&sweep=paper")
    labels = {"825 GFLOP", "its tile sizes were not recorded", "no model"}
    assert set(first_ten.drawn(".bartext")[:3]) == labels
    flash = next(row for row in first_ten.export("traffic") if row["Case"].startswith("flash/"))
    assert float(flash["Miss"]) == pytest.approx(1, abs=0.01)
    assert flash["Requested (bytes)"] == ""
