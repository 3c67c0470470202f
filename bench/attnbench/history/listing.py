"""What `attnbench history` lists, its exit status, and its JSON form."""

import math
from dataclasses import dataclass, field
from typing import Any

from attnbench.core.errors import Exit, UsageError
from attnbench.history.changes import Change, analyse
from attnbench.history.coverage import Uncompared, find_uncompared
from attnbench.history.failures import Failure
from attnbench.history.load import History
from attnbench.history.model import Machine, Track
from attnbench.history.order import read_graph
from attnbench.history.words import unit_of
from attnbench.project.git import read_commit
from attnbench.verdict.jumps import LARGE


@dataclass(frozen=True)
class Listing:
    changes: list[tuple[Machine, Change]] = field(default_factory=list)
    failures: list[tuple[Machine, Failure]] = field(default_factory=list)
    # The project's own cases, each with the ratio that its noise could hide.
    noisy: list[tuple[Machine, Track, float]] = field(default_factory=list)
    gaps: list[Machine] = field(default_factory=list)  # whose latest commit lacks results
    uncompared: list[Uncompared] = field(default_factory=list)
    has_compared: bool = False  # any of the project's own cases

    @property
    def events(self) -> list[tuple[Machine, Change | Failure]]:
        return [*self.changes, *self.failures]


def find_listed(history: History, since: str | None) -> Listing:
    earlier = _up_to(history, since) if since is not None and history.machines else set()
    uncompared, has_compared = find_uncompared(history, earlier)
    listing = Listing(uncompared=uncompared, has_compared=has_compared)
    listing.gaps.extend(machine for machine in history.machines if machine.gap)
    for machine in history.machines:
        found = analyse(machine)
        is_new = [revision.commit.hash not in earlier for revision in machine.commits]
        listing.changes.extend((machine, each) for each in found.changes if is_new[each.end])
        listing.failures.extend((machine, each) for each in found.failures if is_new[each.commit])
        listing.noisy.extend(
            (machine, track, courses["value"].noise)
            for track, courses in zip(machine.tracks, found.courses, strict=True)
            if courses["value"].is_noisy and len(track.commits) > 1
            if track.is_current and not track.is_peer
        )
    return listing


def alarm(listing: Listing) -> Exit:
    """OK only if all is known to be well."""
    if any(event.is_regression for _, event in listing.events):
        return Exit.SUBJECT_AT_FAULT
    in_doubt = (
        not listing.has_compared
        or listing.uncompared
        or listing.gaps
        or any(change.is_in_doubt for _, change in listing.changes)
        or any(math.log(ratio) >= LARGE for _, _, ratio in listing.noisy)
        or any(one.open and not on.tracks[one.track].is_peer for on, one in listing.failures)
    )
    return Exit.NO_VERDICT if in_doubt else Exit.OK


def _up_to(history: History, ref: str) -> set[str]:
    """The hashes of `ref` and of what came before it, by git or else by the results' own order."""
    orders = [[each.commit for each in machine.commits] for machine in history.machines]
    measured = {commit.hash: commit for order in orders for commit in order}
    try:
        target = read_commit(history.repo, ref)
    except UsageError:
        found = [hash_ for hash_ in measured if ref and hash_.startswith(ref.lower())]
        if len(found) != 1:
            amount = "more than one commit" if found else "no commit"
            raise UsageError(f"--since {ref!r} names {amount} in git or in the results") from None
        target = measured[found[0]]

    graph = read_graph(history.repo, [target.hash, *measured])
    earlier = graph.ancestry(target.hash)
    for order in orders:
        if target.hash in (hashes := [commit.hash for commit in order]):
            before = order[: hashes.index(target.hash)]
        else:
            before = [commit for commit in order if commit.date <= target.date]
        # Where git knows both commits and all between them, it has already answered.
        answered = graph.commits if graph.head and target.hash in graph.commits else {}
        earlier |= {commit.hash for commit in before if commit.hash not in answered}
    return earlier


def listing_document(listing: Listing) -> dict[str, Any]:
    return {
        "changes": [_entry(*pair) for pair in listing.changes if pair[1].confirmed],
        "unconfirmed": [_entry(*pair) for pair in listing.changes if not pair[1].confirmed],
        "failures": [_failure_entry(*pair) for pair in listing.failures],
        "noisy": [{**_names(on, track), "ratio": ratio} for on, track, ratio in listing.noisy],
        "uncompared": [{**_names(on, track), "note": why} for on, track, why in listing.uncompared],
    }


def _names(machine: Machine, track: Track) -> dict[str, str]:
    return {"machine": machine.name, "benchmark": track.benchmark.name, "id": track.benchmark.id}


def _entry(machine: Machine, change: Change) -> dict[str, Any]:
    track = machine.tracks[change.track]
    return {
        **_blame(machine, change),
        "unit": unit_of(track.benchmark, change.column),
        "kind": change.kind,
        "before": change.before,
        "after": change.after,
        "now": change.now,
        "ratio": change.ratio,
        "worse": change.worse,
        "accepted": change.accepted or None,
    }


def _failure_entry(machine: Machine, failure: Failure) -> dict[str, Any]:
    return {
        **_blame(machine, failure),
        "status": failure.facts.status,
        "reason": failure.facts.reason,
        "until": _hash(machine, failure.fixed),
    }


def _blame(machine: Machine, event: Change | Failure) -> dict[str, Any]:
    commit = machine.commits[event.commit].commit
    first, last = _hash(machine, event.base), _hash(machine, event.end)
    return {
        **_names(machine, machine.tracks[event.track]),
        "commit": commit.hash,
        "subject": commit.subject,
        "range": {"from": first, "to": last, "commits": event.suspects},
        "cause": event.cause,
        "note": event.note or None,
        "open": event.open,
    }


def _hash(machine: Machine, index: int | None) -> str | None:
    return None if index is None else machine.commits[index].commit.hash
