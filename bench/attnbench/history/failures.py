"""When a case stopped giving results, and when it gave one again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from attnbench.core.results import FAULTS
from attnbench.history.model import Cause, Facts, Machine, Track, setup_difference


@dataclass(frozen=True, kw_only=True)
class Failure:
    track: int  # an index into `Machine.tracks`
    # Indices into `Machine.commits`: the last result before, the first without, and the next.
    base: int | None  # None if the case had never run
    commit: int
    fixed: int | None
    suspects: int | None  # commits in base..commit, measured or not; None if not known
    facts: Facts  # of its latest attempt
    cause: Cause
    note: str
    open: bool

    @property
    def end(self) -> int:
        return self.commit

    @property
    def is_creep(self) -> bool:
        return False

    @property
    def is_regression(self) -> bool:
        return self.open and self.base is not None and self.cause == "code"


def find_failures(machine: Machine) -> list[Failure]:
    """Oldest first. A skip or a lack of memory counts only for a case that used to run."""
    found = [
        failure
        for index, track in enumerate(machine.tracks)
        for failure in _failures(machine, index, track)
    ]
    return sorted(found, key=lambda failure: failure.commit)


def _failures(machine: Machine, index: int, track: Track) -> Iterator[Failure]:
    rows = int((track.commits < machine.on_branch).sum())
    has_run = False
    for ran, group in groupby(range(rows), key=lambda row: track.facts[row].status == "ok"):
        has_run |= ran
        failed = [row for row in group if has_run or track.facts[row].status in FAULTS]
        if ran or not failed:
            continue
        first, last = failed[0], failed[-1]
        base, commit = int(track.commits[first - 1]) if has_run else None, int(track.commits[first])
        note = _excuse(track, first) if has_run or track.is_peer else ""
        yield Failure(
            track=index,
            base=base,
            commit=commit,
            fixed=int(track.commits[last + 1]) if last + 1 < rows else None,
            suspects=None if base is None else machine.commits_between(base, commit),
            facts=track.facts[last],
            cause="environment" if note else "code",
            note=note,
            open=last + 1 == rows and track.is_current,
        )


def _excuse(track: Track, row: int) -> str:
    if track.is_peer:
        return "a peer, which no commit changes"
    before, after = track.facts[row - 1].setup, track.facts[row].setup
    # A failure has no timer and no library to name.
    shown = {name for name, _ in after}
    return setup_difference(tuple(pair for pair in before if pair[0] in shown), after)
