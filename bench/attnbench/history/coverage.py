"""Which of the project's own cases the results cannot vouch for, as they were not compared.

Results are compared only on one machine, and on the same inputs. So a case is covered if such
stretches of results overlap, from the commit that the question starts at to the latest code.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from attnbench.core.errors import UsageError
from attnbench.core.results import FAULTS
from attnbench.history.load import History
from attnbench.history.model import CAPTURED_INPUTS, Machine, Track
from attnbench.project.git import git

BEHIND = "no result for the latest code"
NO_BASE = "no earlier result on the same machine and inputs"


class Uncompared(NamedTuple):
    machine: Machine
    track: Track
    why: str


class _Stretch(NamedTuple):
    first: int  # indices into `History.order`
    last: int
    machine: Machine
    track: Track


def find_uncompared(history: History, earlier: Collection[str]) -> tuple[list[Uncompared], bool]:
    """Also whether any case was compared. `earlier` are the commits up to `--since`, if given."""
    order = history.order
    if not order:
        return [], False
    start = max((n for n, hash_ in enumerate(order) if hash_ in earlier), default=-1)
    is_latest = _judge_of_latest_code(history)
    if start == len(order) - 1 and is_latest(start):
        return [], True  # nothing has changed since
    uncompared, new, compared, has_lost_one = [], [], False, False
    for stretches in _by_case(history).values():
        *_, latest = stretches = sorted(stretches, key=lambda each: each.last)
        reach = latest.first
        for each in reversed(stretches):
            reach = min(reach, each.first) if each.last >= reach else reach
        found = latest.machine, latest.track
        if not is_latest(latest.last):
            if _is_expected(history, latest):
                uncompared.append(Uncompared(*found, BEHIND))
            else:
                has_lost_one |= bool(earlier) and latest.last >= start
        elif reach <= start:
            compared = True
            # One model of GPU cannot vouch for another that was in use when the question starts.
            by_model = {each.machine.gpu: each for each in stretches}
            uncompared += [
                Uncompared(each.machine, each.track, BEHIND)
                for each in by_model.values()
                if each.last >= start and not is_latest(each.last)
            ]
        elif reach > min(each.first for each in stretches):
            uncompared.append(Uncompared(*found, NO_BASE))
        else:
            new.append(Uncompared(*found, NO_BASE))
            compared |= not earlier and reach < latest.last
    # A new case has nothing to be worse than, unless it is an old one under another name.
    return uncompared + (new if has_lost_one or not compared else []), compared


def _by_case(history: History) -> dict[object, list[_Stretch]]:
    place = {hash_: number for number, hash_ in enumerate(history.order)}
    found: dict[object, list[_Stretch]] = defaultdict(list)
    for machine in history.machines:
        places = [place.get(each.commit.hash) for each in machine.commits[: machine.on_branch]]
        for track in (track for track in machine.tracks if not track.is_peer):
            benchmark = track.benchmark
            key = benchmark.name, benchmark.id, benchmark.case and benchmark.case.device
            found[key] += _stretches(machine, track, places)
    return {key: stretches for key, stretches in found.items() if stretches}


def _stretches(machine: Machine, track: Track, places: list[int | None]) -> Iterator[_Stretch]:
    rows = np.flatnonzero(np.isfinite(track.column("value")) & (track.commits < len(places)))
    digests = [dict(track.facts[row].setup).get(CAPTURED_INPUTS) for row in rows.tolist()]
    oldest = next(filter(None, digests), None)  # which results that name none are taken to share
    pairs = zip(digests, track.commits[rows].tolist(), strict=True)
    for _, alike in groupby(pairs, key=lambda pair: pair[0] or oldest):
        if known := [at for _, commit in alike if (at := places[commit]) is not None]:
            yield _Stretch(min(known), max(known), machine, track)


def _is_expected(history: History, latest: _Stretch) -> bool:
    """Whether the latest commit should have a result for it, as far as can be told."""
    benchmark, status = latest.track.benchmark, latest.track.facts[-1].status
    if benchmark.name in history.plan.named_only or status not in ("ok", *FAULTS):
        return False  # a case that turned into a skip is listed among the failures
    wanted = history.plan.wants(benchmark)
    return latest.track.is_current if wanted is None else wanted


def _judge_of_latest_code(history: History) -> Callable[[int], bool]:
    """Whether a measured commit has the sources of HEAD, or of the last one if that is later."""
    order, graph = history.order, history.graph
    is_behind = graph.head is not None and order[-1] in graph.ancestry(graph.head)
    target = graph.head if graph.head and is_behind else order[-1]

    @cache
    def is_latest(number: int) -> bool:
        if order[number] == target:
            return True
        if not {order[number], target} <= graph.commits.keys():
            return False
        try:
            return not git(
                history.repo, "diff", "--name-only", order[number], target, "--", *history.sources
            )
        except UsageError:
            return False

    return is_latest
