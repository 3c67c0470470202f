"""How slow the machine was at each of a case's results, beside its first."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from attnbench.core.grouping import grouped
from attnbench.history.model import Floats, Machine, Track
from attnbench.verdict.machine import ceiling_move, machine_moves


def find_paces(machine: Machine, peer_times: Mapping[int, Floats]) -> list[Floats]:
    """Logs, by track and row. `peer_times` has those of each peer's time, with its noise out."""

    def problem(index: int) -> object:
        case = machine.tracks[index].benchmark.case
        return case and (case.device, case.problem)

    witnesses = {
        key: [_by_run(machine, machine.tracks[index], peer_times[index]) for index in peers]
        for key, peers in grouped(peer_times, problem).items()
    }
    paces = [np.zeros(len(track.runs)) for track in machine.tracks]
    for index, track in enumerate(machine.tracks):
        rows = np.flatnonzero(np.isfinite(track.column("value")))
        if track.is_peer or not (case := track.benchmark.case):
            continue
        runs = track.runs[rows]
        peers = [
            np.where(np.diff(ways[runs]) == 0, np.diff(times[runs]), np.nan)
            for times, ways in witnesses.get(problem(index), [])
        ]
        work = (track.facts[row] for row in rows[1:].tolist())
        ceilings = [
            ceiling_move(old, new, case, facts.flops or 0, facts.estimated_bytes or 0)
            for (old, new), facts in zip(
                pairwise(machine.ceilings[run] for run in runs.tolist()), work, strict=True
            )
        ]
        paces[index][rows[1:]] = machine_moves(peers, np.array(ceilings)).cumsum()
    return paces


def _by_run(machine: Machine, peer: Track, times: Floats) -> tuple[Floats, Floats]:
    """Its times, and a number for each way in which it ran. NaN where it did not."""
    numbers: dict[object, int] = {}
    table = np.full((2, len(machine.ceilings)), np.nan)
    table[:, peer.runs] = times, [numbers.setdefault(f.way, len(numbers)) for f in peer.facts]
    return table[0], table[1]
