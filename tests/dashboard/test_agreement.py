"""One verdict: every view, `history`, `compare` and the results page, on the recorded results."""

import runpy
from itertools import pairwise, product

import pytest

from attnbench.core.grouping import grouped
from attnbench.history.listing import find_listed, listing_document
from attnbench.history.load import load_history
from attnbench.runs.differences import Differences
from attnbench.store.files import find_records, read_records
from attnbench.store.saved_runs import SavedRun
from attnbench.verdict.peers import Entry
from support import ROOT

RECORDED = ROOT / "reports" / "recorded"
WORDS = {"lower": "faster", "higher": "slower", None: ""}


@pytest.fixture(scope="module")
def site(open_site):
    return open_site(RECORDED)


@pytest.fixture(scope="module")
def history():
    return load_history(RECORDED)


@pytest.fixture(scope="module")
def listed(history):
    document = listing_document(find_listed(history, None))
    return [
        entry | {"confirmed": kind == "changes"}
        for kind in ("changes", "unconfirmed")
        for entry in document[kind]
    ]


@pytest.fixture(scope="module")
def files():
    """By commit. One that was measured on both sides of an upgrade has two."""
    return grouped(map(read_records, find_records(RECORDED)), lambda file: file.commit.hash)


@pytest.fixture(scope="module")
def neighbours(history):
    """For two commits, the cases whose results at them follow one another."""
    machine, found = history.machines[0], {}
    for track in machine.tracks:
        timed = zip(track.commits, track.column("value"), strict=True)
        hashes = [machine.commits[at].commit.hash for at, seconds in timed if seconds > 0]
        for pair in pairwise(hashes):
            found.setdefault(pair, set()).add((track.benchmark.name, track.benchmark.id))
    return {(base, head): cases for (base, head), cases in found.items() if base != head}


def saved_run(file):
    ceilings = {device: peak for run in file.runs for device, peak in run.ceilings.items()}
    cases = list(file.results.values())
    environment = file.runs[-1].environment
    return SavedRun(environment=environment, ceilings=ceilings, baselines={}, cases=cases)


def compare_view(site, base, head, metric="time"):
    site.open(f"view=compare&base={base[:8]}&head={head[:8]}&metric={metric}", charts=False)
    return {(row["Sweep"], row["Case"]): row for row in site.export("compare")}


@pytest.fixture(scope="module")
def shown(site, neighbours):
    return {pair: compare_view(site, *pair) for pair in neighbours}


def test_compare_in_the_page_is_compare_in_the_terminal(site, shown, neighbours, files):
    seen = set()
    for (base, head), rows in shown.items():
        memory, checked = compare_view(site, base, head, "memory"), set()
        for runs in product(files[base], files[head]):
            for row in Differences(*map(saved_run, runs)).rows:
                key = row["sweep"], row["id"]
                times = [float(rows[key][side] or 0) for side in ("Base", "Head")]
                if times != pytest.approx([row["before"] or 0, row["after"] or 0], rel=1e-5):
                    continue  # of the commit's other environment, or matched across sweeps
                checked.add(key)
                seen.add(row["verdict"])
                verdict, grew = rows[key]["Verdict"], memory[key]["Verdict"] == "more-memory"
                assert grew == ("peak memory" in (row["reason"] or "")), (base, head, key)
                if verdict != "slower" and row["verdict"] in ("more-memory", "less-accurate"):
                    continue
                # The page may know more: a noisier machine, or the witnesses of runs between.
                noise = float(rows[key]["Noise"] or 1) - 1
                knows_more = noise > 1.05 * (row["noise"] or 0) or key not in neighbours[base, head]
                if not (knows_more and "inconclusive" in (verdict, row["verdict"])):
                    assert verdict == row["verdict"], (base, head, key)
        assert checked >= neighbours[base, head]
    assert seen >= {"same", "faster", "slower", "inconclusive", "more-memory", "new", "removed"}


def test_the_history_has_a_step_wherever_compare_sees_a_change_and_nowhere_else(
    shown, neighbours, listed
):
    steps = {
        (each["range"]["from"], each["range"]["to"], each["benchmark"], each["id"]): each
        for each in listed
        if each["kind"] == "step" and each["unit"] == "seconds"
    }
    changes = 0
    for pair, cases in neighbours.items():
        for key in cases:
            verdict, step = shown[pair][key]["Verdict"], steps.get((*pair, *key))
            if verdict in ("slower", "faster"):
                changes += 1
                assert step and step["confirmed"], (pair, key)
                assert step["worse"] == (verdict == "slower")
                assert "machine" not in (step["note"] or "")
            assert not (verdict == "same" and step), (pair, key)
    assert changes > 50


def test_the_overview_holds_the_historys_regressions_and_compare_sees_each(site, listed):
    expected = {
        (each["benchmark"], each["id"], each["unit"])
        for each in listed
        if each["confirmed"] and each["worse"] and each["open"] and each["cause"] == "code"
    }
    links = site.open().page.locator("[data-kind=worse] a", has_text="Compare")
    found = set()
    for address in links.evaluate_all("links => links.map(({ hash }) => hash.slice(1))"):
        rows = site.open(address, charts=False).export("compare")
        found |= {(row["Sweep"], row["Case"], row["Unit"]) for row in rows}
        # A step that its first result left in doubt may have been settled by a later one.
        worse = {"slower", "more-memory", "less-accurate"}
        assert worse & {row["Verdict"] for row in rows} or len(rows) == 1
        assert {row["Verdict"] for row in rows} <= {*worse, "inconclusive"}
    assert found == expected and expected


def test_the_history_view_lists_what_the_command_does(site, listed):
    rows = site.open("view=history", charts=False).export("change-points")
    assert sorted((row["Sweep"], row["Case"], row["Commit"]) for row in rows) == sorted(
        (each["benchmark"], each["id"], each["commit"])
        for each in listed
        if each["unit"] == "seconds"
    )


def test_the_leaderboard_and_the_overview_have_the_results_pages_wins_and_ties(site, history):
    tool = runpy.run_path(str(ROOT / "tools" / "results_page.py"))
    sweeps = tool["read_sweeps"](RECORDED)
    rows = site.open("view=leaderboard", charts=False).export("leaderboard")
    board = {(row["Sweep"], row["Case"]): row for row in rows}
    assert len(board) == len(rows)
    duels = {(row["Sweep"], row["Case"], row["Peer"]): row for row in site.open().export("peers")}
    results, seen, met = {"faster": "won", "slower": "lost"}, set(), 0
    for sweep in sweeps:
        for contest in (each for each in sweep.contests if each.speedup):
            key = sweep.name, contest.ours.case.id
            if key not in board and sweep.files[0].commit.hash != history.order[-1]:
                continue  # it has left its sweep since
            assert board[key]["Commit"] == sweep.files[0].commit.hash
            assert board[key]["Best peer"] == contest.peers[0].case.impl
            assert results.get(board[key]["Against it: verdict"], "tied") == contest.result, key
            seen.add(contest.result)
            for peer in contest.peers:
                if row := duels.get((*key, peer.case.impl)):
                    met += 1
                    result = tool["Contest"](contest.ours, [peer]).result
                    assert results.get(row["Ours: verdict"], "tied") == result
    assert seen == {"won", "tied", "lost"} and met > 100


@pytest.mark.parametrize(
    ("view", "table", "column"),
    [
        ("accuracy", "precisions", "Runtime"),
        ("accuracy", "best-peer", "Runtime"),
        ("inputs", "inputs", "Against normal inputs"),
        ("blocks", "block-sizes", "Against the best"),
    ],
)
def test_the_other_views_judge_two_times_as_a_run_does(site, files, view, table, column):
    rows = site.open(f"view={view}", charts=False).export(table)
    judged = [row for row in rows if row[f"{column}: verdict"]]
    for row in judged:
        keys = (row["Sweep"], row["Case"]), tuple(row[f"{column}: other"].split(": ", 1))
        verdicts = {
            Entry.of(file.results[keys[0]]).against(Entry.of(file.results[keys[1]]))
            for file in files[row["Commit"]]
            if set(keys) <= file.results.keys()
        }
        assert row[f"{column}: verdict"] in {WORDS.get(each, each) for each in verdicts}
    assert judged
