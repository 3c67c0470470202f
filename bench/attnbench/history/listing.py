"""The change points that `attnbench history` lists, and their JSON form."""

from collections.abc import Sequence
from typing import Any

from attnbench.errors import UsageError
from attnbench.history.changes import Change, analyse
from attnbench.history.load import History
from attnbench.history.model import METRIC_OF, Machine
from attnbench.history.order import read_graph
from attnbench.project.git import read_commit

Listed = Sequence[tuple[Machine, Change]]


def find_listed(history: History, since: str | None) -> Listed:
    listed = [(each, change) for each in history.machines for change in analyse(each).changes]
    if since is None or not history.machines:
        return listed
    earlier = _up_to(history, since)
    return [
        (machine, change)
        for machine, change in listed
        if machine.commits[change.end].commit.hash not in earlier
    ]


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


def listing_document(listed: Listed) -> dict[str, Any]:
    return {
        "changes": [_entry(machine, change) for machine, change in listed if change.confirmed],
        "unconfirmed": [
            _entry(machine, change) for machine, change in listed if not change.confirmed
        ],
    }


def _entry(machine: Machine, change: Change) -> dict[str, Any]:
    benchmark = machine.tracks[change.track].benchmark
    base, commit, end = (
        machine.commits[index].commit for index in (change.base, change.commit, change.end)
    )
    return {
        "machine": machine.name,
        "benchmark": benchmark.name,
        "id": benchmark.id,
        "unit": unit_of(machine, change),
        "kind": change.kind,
        "commit": commit.hash,
        "subject": commit.subject,
        "range": {"from": base.hash, "to": end.hash, "commits": change.suspects},
        "before": change.before,
        "after": change.after,
        "ratio": change.ratio,
        "worse": change.worse,
        "cause": change.cause,
        "note": change.note or None,
        "open": change.open,
    }


def unit_of(machine: Machine, change: Change) -> str:
    benchmark = machine.tracks[change.track].benchmark
    return METRIC_OF[change.column].unit if benchmark.case else benchmark.unit
