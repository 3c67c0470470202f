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
    ("sweep", "headline", "kind", "finding"),
    [
        ("steady", "No regression found, and no case failing", None, None),
        ("slower", "1 thing to act on", "worse", "is 5.00× slower (1 case)"),
        ("just-slower", "No verdict", "unconfirmed", "may be 5.00× slower (1 case)"),
        ("broken", "1 thing to act on", "failing", "fails (error) (1 case)"),
        ("fixed", "No regression found, and no case failing", "over", "failed (error) (1 case)"),
        (
            "reverted",
            "No regression found, and no case failing",
            "over",
            "was 5.00× slower (1 case)",
        ),
    ],
)
def test_the_headline(site, sweep, headline, kind, finding):
    assert site.open(f"sweep={sweep}").text(".headline h2") == headline
    if kind:
        assert site.findings(kind) == [f"flash {sweep} {finding}"]
    else:
        assert site.page.locator(".finding").count() == 0


def test_noise_and_a_peers_trouble_are_no_good_news(site):
    assert (
        site.open("sweep=busy").text(".headline").startswith("Among the filtered cases No verdict")
    )
    assert "1 case too noisy to tell" in site.text(".headline")
    assert site.open("sweep=peer").text(".headline h2") == "Nothing to compare"
    assert site.findings("excused") == ["sdpa peer fails (error) (1 case)"]


def test_no_bad_news_hides_another(site):
    kinds = (
        site.open()
        .page.locator(".finding:visible")
        .evaluate_all("all => all.map(({ dataset }) => dataset.kind)")
    )
    assert kinds[:3] == ["failing", "worse", "unconfirmed"] and "excused" not in kinds
    assert f"{short(4)} commit 4" in site.text("[data-kind=failing]")


def test_more_memory_does_not_hide_a_smaller_slowdown_of_the_same_commit(open_site, tmp_path):
    for number, (milliseconds, megabytes) in enumerate([(20, 1)] * 3 + [(30, 4)] * 3):
        hungry = ran(20, n=64, peak_bytes=megabytes * 10**6)
        record(tmp_path, number, ran(milliseconds), hungry)
    assert open_site(tmp_path).open().findings("worse") == [
        "flash main is 50% slower for N=1k (1 case)",
        "flash main takes 4.00× more memory for N=64 (1 case)",
    ]


def test_an_upgrade_that_slowed_our_kernel_is_no_good_news(open_site, tmp_path):
    for number, (torch, seconds) in enumerate([("2.11", 1), ("2.11", 1), ("2.12", 2), ("2.12", 2)]):
        commit = (0, 1, 1, 2)[number]  # one is measured on both sides of it
        record(tmp_path, commit, outcome(seconds), torch=torch, started=number + 1)
    headline = open_site(tmp_path).open().text(".headline")
    assert headline.startswith(
        "No commit is at fault, but not all is well flash main is 2.00× slower (1 case)"
    )


def test_an_interrupted_run_is_no_good_news(open_site, tmp_path):
    record(tmp_path, 0, outcome(1), outcome(1, n=2048))
    record(tmp_path, 1, outcome(1))
    site = open_site(tmp_path).open()
    assert site.text(".headline h2") == "No verdict"
    assert "The latest commit's run did not finish" in site.text(".headline")


def test_a_sweep_that_was_measured_once_has_nothing_to_compare(open_site, tmp_path):
    record(tmp_path, 0, outcome(1))
    record(tmp_path, 1, outcome(1), outcome(1, sweep="once"))
    site = open_site(tmp_path)
    assert site.open("sweep=once").text(".headline h2") == "Nothing to compare"
    assert site.open("sweep=main").text(".headline h2").startswith("No regression found")
    assert "1 case not compared: measured only once" in site.open().text(".headline")
    assert site.page.locator(".headline .good").count() == 0


def test_good_news_names_its_noise_and_trouble_on_another_machine(site):
    assert "a slowdown under 11% could hide" in site.open("sweep=steady").text(".headline")
    assert "on idle" not in site.text(".headline")
    assert "to look at on box" in site.open("machine=idle").text(".headline")


def verdicts(site, head):
    rows = site.open(f"view=compare&head={short(head)}").export("compare")
    return {row["Sweep"]: row["Verdict"] for row in rows}


def test_compare_calls_the_same_only_what_it_can_tell(site):
    first = verdicts(site, 1)
    assert (first["steady"], first["slower"], first["busy"]) == ("same", "slower", "inconclusive")
    assert verdicts(site, 6)["just-slower"] == verdicts(site, 5)["broken"] == "inconclusive"
    fourth = verdicts(site, 4)
    assert (fourth["fixed"], fourth["broken"]) == ("new", "broken")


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
    heading = f"Base: {short(0)} commit 0 · on box Head: {short(1)} commit 1 · on box"
    assert heading in site.open(link).text()
    assert [row["Sweep"] for row in site.open("view=roofline").export("roofline")] == ["main"]
    assert len(site.open(f"view=roofline&commit={short(1)}").export("roofline")) == 2


def test_a_rate_far_above_the_ceiling_beats_no_peer(open_site, tmp_path):
    for n, seconds in ((1024, 5e-4), (2048, 5e-5)):
        record(tmp_path, 0, outcome(seconds, n=n), outcome(1e-2, impl="sdpa", n=n))
    rows = open_site(tmp_path).open("view=leaderboard").export("leaderboard")
    assert ["faster" in row.values() for row in rows] == [True, False]
