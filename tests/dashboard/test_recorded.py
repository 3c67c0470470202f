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


def test_every_view_opens(open_site):
    site = open_site(RECORDED)
    empty = {view for view in site.views() if not site.page.locator("tbody tr").count()}
    assert empty <= {"accuracy", "inputs"}  # which need sweeps and figures of their own


def test_query_counts_on_one_cache_share_a_chart(open_site):
    site = open_site(RECORDED).open("view=leaderboard&sweep=queries")
    assert site.page.locator(".chart").count() == 1
    assert len(set(site.series()["flash"]["x"])) == 15


def test_the_overview_names_the_commits_behind_the_changes(first_ten):
    text = first_ten.open().text()
    assert "10 commits measured" in text
    assert "1.51× faster f3d205d0 Add a warp-specialised Gluon forward pass" in text
    assert "1.97× faster somewhere in" in text and "f3d205d0..0572288a" in text
    assert "1.66× more memory since 799d44c3 Sum dQ in the same kernel" in text


def test_bandwidth_changes_by_its_own_ratio_and_not_the_times(first_ten):
    case = "flash/backward/bf16/B4-H16-N4096-d128"
    first_ten.open(f"view=history&metric=bandwidth&at=0572288a&case={case}")
    row = first_ten.text("[data-table=change-points] tbody")
    assert row.startswith("2.55× higher") and row.endswith("163 GB/s 416 GB/s")  # the two levels
    first_ten.open(f"view=compare&metric=bandwidth&head=0572288a&case={case}")
    assert "162 GB/s model 421 GB/s model 2.59× higher" in first_ten.text("tbody")


def test_an_unchanged_peers_host_time_is_the_same(first_ten):
    for head in FIRST_TEN.split()[1:]:
        first_ten.open(f"view=compare&metric=host&impl=sdpa-cudnn&head={head}")
        verdicts = first_ten.page.locator("td[data-label=Verdict]").all_inner_texts()
        assert set(verdicts) - {"only in head"} == {"same"}, head


def test_traffic_says_what_it_cannot_model_without_tiles(first_ten):
    first_ten.open("view=traffic&sweep=paper")
    assert first_ten.drawn(".label")[:3] == [
        "825 GFLOP",
        "its tile sizes were not recorded",
        "no model",
    ]
    flash = next(row for row in first_ten.export("traffic") if row["Case"].startswith("flash/"))
    assert float(flash["Miss"]) == pytest.approx(1, abs=0.01)
    assert flash["Requested (bytes)"] == ""
