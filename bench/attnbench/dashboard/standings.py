"""How the results of one commit stand against each other, as the page is told it.

Results are named by the numbers of their tracks. No two that meet here are of different commits.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attnbench.core.case import Case
from attnbench.core.grouping import grouped
from attnbench.history.model import CAPTURED_INPUTS, Machine
from attnbench.verdict.peers import NAIVE, Contest, Entry, find_contests, find_searches
from attnbench.verdict.unpaired import Figure

Json = dict[str, Any]
# By their kind, and then by what they are about, so that a later commit's can take their place.
Standings = dict[str, dict[Hashable, list[Json]]]


def find_standings(machine: Machine, baselines: dict[str, str]) -> Iterator[Standings]:
    """For each commit in turn."""
    cases = {at: case for at, track in enumerate(machine.tracks) if (case := track.benchmark.case)}
    problems = {at: (case.device, case.problem) for at, case in cases.items()}
    twins = {name: _twins(machine, cases, plain) for name, plain in _PLAIN.items()}
    rows = np.full((len(machine.tracks), len(machine.commits)), -1)
    for at in cases:
        rows[at, machine.tracks[at].commits] = range(len(machine.tracks[at].commits))
    times = {at: np.array(machine.tracks[at].times[:4]).T for at in cases}
    for commit in range(len(machine.commits)):
        entries = {
            at: entry_at(at, row, problems[at], times[at][row].tolist(), machine)
            for at, row in enumerate(rows[:, commit].tolist())
            if row >= 0
        }
        found: Standings = {name: defaultdict(list) for name in ("contests", "searches", *twins)}
        for contest in find_contests(entries.values()):
            about = contest.sweep, problems[contest.entries[0].source]
            standing = _contest(contest, baselines.get(contest.sweep))
            found["contests"][about].append({"commit": commit, **standing})
        for best, *others in find_searches(list(entries.values())):
            standing = _standing(commit, [best, *others], others, best)
            found["searches"][best.impl, problems[best.source]].append(standing)
        for name, pairs in twins.items():
            for at in filter(entries.__contains__, pairs):
                plain = (entries[twin] for twin in pairs[at] if twin in entries)
                twin, own = next((each for each in plain if each.time), None), [entries[at]]
                found[name][at] = [_standing(commit, own, own, twin)] if twin else []
        yield found


def _standing(commit: int, entries: list[Entry], judged: list[Entry], against: Entry) -> Json:
    duels = [_duel(each, against) for each in judged]
    return {"commit": commit, "tracks": [each.source for each in entries], "duels": duels}


def entry_at(
    at: int, row: int, problem: Hashable, time: Sequence[float], machine: Machine
) -> Entry:
    track = machine.tracks[at]
    facts, case = track.facts[row], track.benchmark.case
    assert case
    ceilings = machine.ceilings[track.runs[row]].get(case.device)
    counts = time[0] > 0 and not (
        ceilings and ceilings.rule_out((facts.flops or 0) / time[0], case.dtype, facts.tolerance)
    )
    return Entry(
        source=at,
        sweep=track.benchmark.name,
        problem=(problem, case.inputs_digest and dict(facts.setup).get(CAPTURED_INPUTS)),
        impl=case.impl,
        has_knobs=bool(case.knobs),
        is_peer=track.is_peer,
        dense_mask=facts.dense_mask,
        time=Figure(*time) if counts else None,
    )


def _duel(one: Entry, other: Entry) -> tuple[int, int, str | None]:
    return one.source, other.source, one.against(other)


def _contest(contest: Contest, baseline_name: str | None) -> Json:
    """Each of our kernels meets the best peer, then the other peers, and the sweep's baseline."""
    own = [entry for entry in contest.entries if not entry.is_peer]
    baseline_name = baseline_name or "reference"  # which a user's operator has, and no peers
    # `naive` and the baseline stand in only if nothing else of ours has a time, as on a CPU.
    ours = [entry for entry in own if entry.impl not in (NAIVE, baseline_name)]
    if not any(entry.time for entry in ours):
        ours += [entry for entry in own if entry not in ours and entry.time]
    peers = contest.peers
    named = [entry for entry in contest.entries if entry.impl == baseline_name and entry.time]
    return {
        "sweep": contest.sweep,
        "tracks": [entry.source for entry in contest.entries],
        "ours": [entry.source for entry in ours],
        "duels": [_duel(entry, peer) for entry in ours for peer in peers],
        "baseline": [_duel(entry, base) for entry in ours for base in named if base is not entry],
    }


def _without(case: Case, feature: str) -> Case:
    return replace(case, features=tuple(each for each in case.features if each[0] != feature))


# For each kind of twin, the plain case that another is set against.
_PLAIN: dict[str, Callable[[Case], Case]] = {
    "precisions": lambda case: replace(_without(case, "kv_dtype"), dtype="bf16"),
    "inputs": lambda case: _without(case, "inputs"),
}


def _twins(
    machine: Machine, cases: dict[int, Case], plain: Callable[[Case], Case]
) -> dict[int, list[int]]:
    """For each track that has any, the tracks of its plain case: that of its own sweep first."""
    by_id = grouped(cases, lambda at: (cases[at].device, cases[at].id))
    sweeps = [track.benchmark.name for track in machine.tracks]
    return {
        at: sorted(found, key=lambda twin: sweeps[twin] != sweeps[at])
        for at, case in cases.items()
        if (found := by_id.get((case.device, plain(case).id), [])) and at not in found
    }
