"""Changes and failures, grouped by what they share and put in words: what there is to act on."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, get_args

from attnbench.core.grouping import grouped
from attnbench.history import words
from attnbench.history.changes import Change
from attnbench.history.failures import Failure
from attnbench.history.model import METRIC_OF, Machine, Track
from attnbench.text.wording import counted, first_few

Event = Change | Failure
# The gravest first. An "upgrade" came with new commits, and either may be the cause. What is
# "excused" is a peer's, the machine's, or known to be an upgrade's.
Kind = Literal["failing", "worse", "upgrade", "unconfirmed", "excused", "better", "over"]
_PRESSING = get_args(Kind)[:4]
_SURE = _PRESSING[:3]
RECENT = 20  # measured commits, for which good news stays news


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: str  # it stays the same as more commits are measured
    kind: Kind
    events: Sequence[Event]  # the largest first
    column: str
    title: str
    # Indices into `Machine.commits`: the last result before all of it, and the first after.
    base: int | None
    end: int
    whereabouts: str  # the range of commits, unless one alone is to blame
    details: list[str]
    bisect: str | None


def find_findings(machine: Machine, events: Sequence[Event]) -> list[Finding]:
    """By metric and kind, and then by their size today. What is in doubt or over comes last."""
    gains = [each for each in events if isinstance(each, Change) and _is_gain(each)]
    gains_of = grouped(gains, lambda gain: _impl(machine.tracks[gain.track]))
    listed = [(kind, event) for event in events if (kind := _kind(machine, event))]
    found = []
    for key, group in grouped(listed, lambda pair: (pair[0], *_shared(machine, pair[1]))).items():
        own = sorted((event for _, event in group), key=_size, reverse=True)
        traded = gains_of.get(_impl(machine.tracks[own[0].track]), [])
        found.append(_finding(machine, key, group[0][0], own, traded))
    return sorted(
        found,
        key=lambda one: (
            0 if one.kind in _SURE else get_args(Kind).index(one.kind),
            list(METRIC_OF).index(one.column),
            get_args(Kind).index(one.kind),
            -_size(one.events[0]),
            -one.end,
        ),
    )


def _is_gain(change: Change) -> bool:
    is_sure = change.worse is False and change.confirmed
    return is_sure and (change.cause == "code" or change.may_be_the_commit)


def _kind(machine: Machine, event: Event) -> Kind | None:
    is_peer = machine.tracks[event.track].is_peer
    is_recent = event.end >= machine.on_branch - RECENT and event.cause == "code"
    if isinstance(event, Failure):
        if event.open:
            return "excused" if is_peer else "failing"
        return "over" if is_recent else None
    if event.is_regression:
        return "worse"
    if event.is_in_doubt:
        return "upgrade" if event.confirmed else "unconfirmed"
    if event.worse and event.open:
        return None if is_peer else "excused"
    if event.worse:
        return "over" if is_recent else None
    return "better" if is_recent and event.open and _is_gain(event) else None


def _impl(track: Track) -> str | None:
    return track.benchmark.case.impl if track.benchmark.case else None


def _shared(machine: Machine, event: Event) -> tuple[object, ...]:
    """What makes it likely that several events have one cause."""
    benchmark = machine.tracks[event.track].benchmark
    subject = (benchmark.case.impl, benchmark.case.pass_) if benchmark.case else benchmark.unit
    ends = [
        None if at is None else machine.commits[at].commit.hash for at in (event.base, event.end)
    ]
    if isinstance(event, Failure):
        return subject, event.facts.status, ends[1], event.cause
    return subject, event.column, event.cause, event.accepted, *ends * (event.kind == "step")


def _first_size(change: Change) -> float:
    """The larger figure over the smaller."""
    low, high = sorted((change.before, change.after))
    return high / low if low > 0 else math.inf


def _size(event: Event) -> float:
    """As much of a regression as is left today."""
    if isinstance(event, Failure):
        return math.inf
    low, high = sorted((event.before, event.now))
    is_left = event.open and event.worse and low > 0
    return min(_first_size(event), high / low if is_left else math.inf)


def _finding(
    machine: Machine, key: object, kind: Kind, events: list[Event], gains: list[Change]
) -> Finding:
    first, track = events[0], machine.tracks[events[0].track]
    bases = [event.base for event in events if event.base is not None]
    base, end = min(bases, default=None), max(event.end for event in events)
    tracks = [machine.tracks[index] for index in dict.fromkeys(each.track for each in events)]
    changes = [event for event in events if isinstance(event, Change)]
    if isinstance(first, Failure):
        news = f"{'fails' if first.open else 'failed'} ({words.status_words(first.facts.status)})"
        details = [first.facts.reason or ""]
    else:
        news = _news(machine, kind, changes)
        details = list(_about_size(changes))
    if changes and kind in _PRESSING:
        details.append(_trade(machine, changes, gains))
    notes = [set(words.notes(machine, event)) for event in events]
    details += [
        note
        for note in words.notes(machine, first)
        if note.startswith("environment") or all(note in own for own in notes)
    ]
    subject, where = _name(machine, tracks)
    return Finding(
        id=blake2b(repr(key).encode(), digest_size=4).hexdigest(),
        kind=kind,
        events=events,
        column=changes[0].column if changes else "value",
        title=f"{subject} {news}{where} ({counted(len(tracks), 'case')})",
        base=base,
        end=end,
        whereabouts=words.whereabouts(machine, base, end, first.is_creep),
        details=list(filter(None, details)),
        bisect=_bisect(machine, track, first.base, first.end) if kind in _PRESSING else None,
    )


def _name(machine: Machine, tracks: list[Track]) -> tuple[str, str]:
    """Whose cases they are, and what sets them apart from the others of their sweeps."""
    if not (case := tracks[0].benchmark.case):
        modules = sorted({track.benchmark.name.partition(".")[0] for track in tracks})
        if len(tracks) == 1:
            return tracks[0].benchmark.id, ""
        return "Part of the suite", f" in {first_few(modules, 3)}"

    def shared(some: list[Track]) -> list[str]:
        first, *others = (
            [*each.traits, *each.knob_words] for track in some if (each := track.benchmark.case)
        )
        return [word for word in first if all(word in own for own in others)]

    sweeps = sorted({track.benchmark.name for track in tracks})
    siblings = [t for t in machine.tracks if _impl(t) == case.impl and t.benchmark.name in sweeps]
    usual, own = shared(siblings), shared(tracks)
    apart = [word for word in own if word not in usual]
    # The batch and the heads mostly follow from the other sizes.
    telling = [word for word in apart if word in case.title().split(" · ") or "=" in word]
    where = ", ".join(telling or apart * (len(sweeps) == 1))
    where = where and f" for {where}"
    if len(sweeps) == 1:
        return f"{case.impl} {sweeps[0]}", where
    places = " and ".join(sweeps) if len(sweeps) == 2 else counted(len(sweeps), "sweep")
    return case.impl, f"{where} in {places}"


def _news(machine: Machine, kind: Kind, changes: Sequence[Change]) -> str:
    """Such as "is 7 to 18% slower"."""
    how = _how(machine, changes[0])
    verbs = ("takes", "may take", "took") if how.endswith("memory") else ("is", "may be", "was")
    verb = verbs[{"unconfirmed": 1, "over": 2}.get(kind, 0)]
    return " ".join(filter(None, [verb, _amount(changes, _size), how]))


def _how(machine: Machine, change: Change) -> str:
    benchmark = machine.tracks[change.track].benchmark
    return words.words_of(benchmark, change.column)[change.after > change.before]


def _amount(changes: Sequence[Change], size: Callable[[Change], float]) -> str:
    """Empty for a change from nothing."""
    known = [ratio for ratio in map(size, changes) if ratio < math.inf]
    return _span(known, is_rise=changes[0].after > changes[0].before) if known else ""


def _span(ratios: Sequence[float], *, is_rise: bool) -> str:
    """Only a rise is in per cent: 2× less is not 100% less."""
    in_percent = is_rise and max(ratios) < 1.995
    least, most = (
        f"{100 * (ratio - 1):.0f}" if in_percent else f"{ratio:.2f}"
        for ratio in (min(ratios), max(ratios))
    )
    return f"{most if least == most else f'{least} to {most}'}{'%' if in_percent else '×'}"


def _about_size(changes: Sequence[Change]) -> Iterator[str]:
    yield f"noise {_span([change.noise for change in changes], is_rise=True)}"
    if any(_first_size(change) > change.noise * _size(change) for change in changes):
        yield f"at first {_amount(changes, _first_size)}"


def _trade(machine: Machine, changes: Sequence[Change], gains: Sequence[Change]) -> str:
    """What the same kernel gained in the same commits: on these cases, or else on others."""
    base, end = min(each.base for each in changes), max(each.end for each in changes)
    own = {change.track for change in changes}
    meanwhile = [gain for gain in gains if base <= gain.base and gain.end <= end]
    here = [gain for gain in meanwhile if gain.track in own]
    if not meanwhile:
        return "nothing gained in the same commits"
    parts = []
    for how, group in grouped(here or meanwhile, lambda gain: _how(machine, gain)).items():
        count, gain = len({each.track for each in group}), _amount(group, _first_size)
        if here:
            parts.append(f"{gain} {how}" + f" on {count} of them" * (count < len(own)))
        else:
            parts.append(f"{gain} {how} on {counted(count, 'other case')}")
    return f"{'in return,' if here else 'meanwhile'} {', and '.join(parts)}"


def _bisect(machine: Machine, track: Track, base: int | None, end: int) -> str | None:
    if base is None or base == end or not track.benchmark.case:
        return None
    names = [*(machine.commits[at].commit.hash[:12] for at in (base, end)), track.benchmark.name]
    choice = ["--case", track.benchmark.id]
    is_plain = not any(name.startswith("-") for name in names)
    return shlex.join(
        ["attnbench", "bisect", *(names + choice if is_plain else [*choice, "--", *names])]
    )
