"""The page never shows "cannot tell" as "fine". tests/history has the kinds of history in full."""

import pytest

from history.made_up import hash_of, outcome, record

CPU = {"case": {"device": "cpu"}, "timer": "wall"}
CRASH = {"case": {"device": "cpu"}, "status": "error", "reason": "crashed"}
# Each sweep is one story, in ms a commit. None is a crash.
STORIES = {
    "steady": [20, 20, 20, 20, 20, 20, 20],
    "slower": [20, 100, 100, 100, 100, 100, 100],
    "just-slower": [20, 20, 20, 20, 20, 20, 100],
    "reverted": [20, 20, 100, 100, 20, 20, 20],
    "broken": [20, 20, 20, 20, None, None, None],
    "fixed": [20, 20, 20, None, 20, 20, 20],
    "busy": [4.75, 94, 5, 60, 6, 80, 4.75],
}


def short(number):
    return hash_of(number)[:8]


def ran(milliseconds, **options):
    if milliseconds is None:
        return outcome(**CRASH, **options)
    return outcome(milliseconds / 1000, **CPU, **options)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for number in range(7):
        stories = [ran(times[number], sweep=name) for name, times in STORIES.items()]
        peer = ran([1, 1, 1, 1, 1, 3, None][number], impl="sdpa", sweep="peer", n=64)
        record(folder, number, *stories, peer)
    record(folder, 0, ran(20), machine="idle", started=1)
    return folder


@pytest.fixture(scope="module")
def site(open_site, results):
    return open_site(results)


@pytest.mark.parametrize(
    ("sweep", "headline"),
    [
        ("steady", "No regression found, and no case failing"),
        ("slower", f"1 case: 5.00× slower since {short(1)} commit 1"),
        ("just-slower", f"1 case, unconfirmed: 5.00× slower since {short(6)} commit 6"),
        ("broken", f"1 case failing since {short(4)} commit 4"),
        ("busy", "1 case too noisy to tell"),
        ("peer", "1 case failing in a peer, or since the environment changed"),
    ],
)
def test_the_headline(site, sweep, headline):
    assert site.open(f"sweep={sweep}").text(".headline h2") == headline


def test_no_bad_news_hides_another_and_what_is_over_is_still_listed(site):
    lines = site.open().page.locator(".headline h2").all_inner_texts()
    assert [line.split()[-1] for line in lines] == ["4", "1", "6", "tell"]
    (mended,) = site.export("recent-breaks")
    assert (mended["Sweep"], mended["Commit"]) == ("fixed", hash_of(3))
    assert mended["Notes"] == f"until {short(4)}"
    undone = {row["Sweep"]: row["Commit"] for row in site.export("recent-regressions")}
    assert undone["reverted"] == hash_of(2)


def test_more_memory_does_not_hide_a_smaller_slowdown_of_the_same_commit(open_site, tmp_path):
    for number, (milliseconds, megabytes) in enumerate([(20, 1)] * 3 + [(30, 4)] * 3):
        hungry = ran(20, n=64, peak_bytes=megabytes * 10**6)
        record(tmp_path, number, ran(milliseconds), hungry)
    assert open_site(tmp_path).open().text(".headline h2") == (
        f"1 case: 4.00× more memory; 1 case: 1.50× slower since {short(3)} commit 3"
    )


def test_the_headline_counts_the_commits_that_it_has_no_room_for(open_site, tmp_path):
    for number in range(10):
        slowed = [outcome(1 if number < at else 10 - at, n=64 * at) for at in (2, 4, 6, 8)]
        record(tmp_path, number, *slowed)
    lines = open_site(tmp_path).open().page.locator(".headline h2").all_inner_texts()
    assert [line.split()[-1] for line in lines] == ["2", "4", short(8)]
    assert lines[-1].startswith("2 cases worse since 2 other commits")


def test_cases_with_different_suspects_keep_their_own_ranges(open_site, tmp_path):
    record(tmp_path, 0, outcome(1), outcome(1, sweep="rare"))
    record(tmp_path, 1, outcome(1))
    record(tmp_path, 2, outcome(3), outcome(2, sweep="rare"))
    site = open_site(tmp_path).open()
    assert f"{short(0)}..{short(2)}" in site.text(".headline h2")
    rows = site.page.locator("[data-table=open-regressions] tbody tr").all_inner_texts()
    assert ["somewhere in 2 commits" in row for row in rows] == [False, True]


def test_an_interrupted_run_is_no_good_news(open_site, tmp_path):
    record(tmp_path, 0, outcome(1), outcome(1, n=2048))
    record(tmp_path, 1, outcome(1))
    assert (
        open_site(tmp_path).open().text(".headline h2") == "The latest commit's run did not finish"
    )


def test_good_news_names_its_noise_and_trouble_on_another_machine(site):
    assert "A slowdown under 1.11× could hide" in site.open("sweep=steady").text(".headline")
    assert "on idle" not in site.text(".headline")
    assert "worse or failing on box" in site.open("machine=idle").text(".headline")


def verdicts(site, head):
    rows = site.open(f"view=compare&head={short(head)}").export("compare")
    return {row["Sweep"]: row["Verdict"] for row in rows}


def test_compare_calls_the_same_only_what_it_can_tell(site):
    first = verdicts(site, 1)
    assert (first["steady"], first["slower"], first["busy"]) == (
        "same",
        "worse",
        "too noisy to tell",
    )
    later = verdicts(site, 5)
    assert (later["broken"], later["peer"]) == ("still failing", "a peer moved")
    assert verdicts(site, 4)["fixed"] == "fixed"


def test_a_link_to_compare_outlasts_a_new_commit_and_a_deleted_sweep_leaves_the_latest(
    open_site, repo
):
    sweep = "matrix: {impl: flash, seq_len: 1k, head_dim: 64, heads: 8}"
    repo.write({"asv.conf.json": '{"results_dir": "out"}', "configs/main.yaml": sweep})
    for number in range(2):
        record(repo.path / "out", number, outcome(1e-3), outcome(1e-3, sweep="deleted", n=64))
    link = open_site(repo.path / "out").open("view=compare").page.url.partition("#")[2]

    record(repo.path / "out", 2, outcome(1e-3))
    site = open_site(repo.path / "out")
    assert f"{short(0)} → {short(1)}" in site.open(link).text()
    assert [row["Sweep"] for row in site.open("view=roofline").export("roofline")] == ["main"]
    assert len(site.open(f"view=roofline&commit={short(1)}").export("roofline")) == 2
