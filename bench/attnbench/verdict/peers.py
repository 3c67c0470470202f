"""Who ran a problem best: among implementations, and among the settings of one.

The entries that meet must be of one commit on one machine.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from attnbench.core.grouping import grouped
from attnbench.core.results import Ceilings, Result
from attnbench.operators import built_in
from attnbench.project.subject import NOT_INSTALLED
from attnbench.verdict.unpaired import Figure, Verdict, judge, time_figure

NAIVE = "naive"  # there to be beaten, so it is nobody's rival


class Entry(NamedTuple):
    source: Any  # what it was made from
    sweep: str
    problem: Hashable  # the same for all that compute the same, on the same device and inputs
    impl: str
    has_knobs: bool
    is_peer: bool
    dense_mask: bool
    time: Figure | None

    @classmethod
    def of(cls, result: Result, ceilings: Ceilings | None = None) -> "Entry":
        """A time that the ceilings rule out is as good as none."""
        case = result.case
        rate = result.flops_per_second
        is_ruled_out = ceilings and ceilings.rule_out(rate, case.dtype, result.tolerance)
        return cls(
            source=result,
            sweep=result.sweep,
            problem=(case.device, case.problem, case.inputs_digest),
            impl=case.impl,
            has_knobs=bool(case.knobs),
            is_peer=is_peer(result),
            dense_mask=result.dense_mask,
            time=None if is_ruled_out else time_figure(result),
        )

    @property
    def is_rival(self) -> bool:
        """In a user's project `naive` is installed code, and so a peer in all other ways."""
        return self.is_peer and self.impl != NAIVE

    def against(self, other: "Entry") -> Verdict | None:
        """It is "higher" if it is the slower of the two. None if either has no time."""
        return judge(other.time, self.time) if self.time and other.time else None


class Contest(NamedTuple):
    """One problem of one sweep."""

    sweep: str
    entries: list[Entry]  # one for each implementation, the fastest first

    @property
    def peers(self) -> list[Entry]:
        """Those that are fair to be compared with, the best first.

        One that was given a dense mask did needless work. But to leave it out where it beats the
        peers that have a kernel for the mask would flatter us.
        """
        timed = [entry for entry in self.entries if entry.is_rival and entry.time]
        fair = [entry for entry in timed if not entry.dense_mask]
        return [timed[0], *fair] if fair and timed[0].dense_mask else fair


def is_peer(result: Result) -> bool:
    """A user's entry may take a peer's name, and a peer's makers have it among their sources."""
    entry = built_in(result.case)
    if entry is None or result.library is not None:
        return result.library is not None
    if entry.library:
        return (result.reason or "").endswith(NOT_INSTALLED)
    return entry.module.startswith("attnbench.")


def fastest_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.time.value if entry.time else math.inf)


def find_contests(entries: Iterable[Entry]) -> Iterator[Contest]:
    """A sweep that has no peer of its own meets those that ran its problem in other sweeps."""
    for problem in grouped(entries, lambda entry: entry.problem).values():
        for sweep, own in grouped(problem, lambda entry: entry.sweep).items():
            is_alone = not any(entry.is_rival for entry in own)
            guests = [entry for entry in problem if entry.is_rival] if is_alone else []
            by_impl = grouped(own + guests, lambda entry: entry.impl).values()
            yield Contest(sweep, fastest_first(map(_representative, by_impl)))


def _representative(settings: Sequence[Entry]) -> Entry:
    """The default is what a user gets. Only if it has no time does the best setting stand in."""
    if len(settings) == 1:
        return settings[0]
    return min(fastest_first(settings), key=lambda entry: (not entry.time, entry.has_knobs))


def find_searches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The settings that a kernel was tried with on one problem, and its default, the best first."""
    tuned = {(entry.impl, entry.problem) for entry in entries if entry.has_knobs}
    tried = (entry for entry in entries if (entry.impl, entry.problem) in tuned)
    for settings in grouped(tried, lambda entry: (entry.impl, entry.problem)).values():
        sweeps = {entry.sweep for entry in settings if entry.has_knobs}
        defaults = [entry for entry in settings if not entry.has_knobs]
        defaults.sort(key=lambda entry: entry.sweep not in sweeps)
        found = [entry for entry in settings if entry.has_knobs] + defaults[:1]
        if len(found) > 1:
            yield fastest_first(found)
