"""Change points and failures for the terminal."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from attnbench.core.grouping import grouped
from attnbench.history import words
from attnbench.history.changes import Change
from attnbench.history.coverage import BEHIND, NO_BASE
from attnbench.history.findings import Event, find_findings
from attnbench.history.listing import Listing
from attnbench.history.model import Machine, Track
from attnbench.text import units
from attnbench.text.wording import counted, printable

_REMEDIES = {
    BEHIND: "`asv run` measures it",
    NO_BASE: "`asv run HASH^!` measures an earlier commit",
}


def listing_text(listing: Listing) -> Text:
    """Under each machine its commits, oldest first, and under each commit what happened."""
    text = Text()
    for name, events in grouped(listing.events, lambda pair: pair[0].name).items():
        text.append(f"{printable(name)}\n", "bold underline")
        events.sort(key=lambda pair: (pair[1].end, _heading(*pair)))
        for heading, group in groupby(events, key=lambda pair: _heading(*pair)):
            text.append(f"\n{printable(heading)}\n", "bold")
            for machine, event in group:
                text.append(_line(machine, event))
        findings = find_findings(events[0][0], [event for _, event in events])
        if titles := [each.title for each in findings if each.kind in ("failing", "worse")]:
            text.append("\nTo act on\n", "bold")
            text.append("".join(f"  {printable(title)}\n" for title in titles))
        text.append("\n")
    return text.append("\n".join(_summary(listing)))


def _summary(listing: Listing) -> Iterator[str]:
    regressions = sum(change.is_regression for _, change in listing.changes)
    failing = sum(failure.open for _, failure in listing.failures)
    yield (
        f"Change points: {len(listing.changes)}. Open regressions: {regressions}. "
        f"Failing: {failing}."
    )
    yield from (f"{machine.gap} on {printable(machine.name)}." for machine in listing.gaps)
    for why, remedy in _REMEDIES.items():
        if tracks := [each.track for each in listing.uncompared if each.why == why]:
            yield (
                f"Not compared: {counted(len(tracks), 'case')} with {why}, such as "
                f"{printable(_name(tracks[0]))}. {remedy}."
            )
    if not listing.has_compared and not listing.uncompared:
        yield "Not compared: none of the project's own kernels has a time."
    if doubts := sum(each.may_be_regression for _, each in listing.changes) - regressions:
        yield f"Unconfirmed regressions: {doubts}. Results of more commits will settle them."
    if upgrades := sum(
        bool(each.worse)
        and each.open
        and each.cause != "code"
        and not on.tracks[each.track].is_peer
        for on, each in listing.changes
    ):
        yield f"Worse since the environment changed: {upgrades}."
    if any(each.is_in_doubt and each.may_be_the_commit for _, each in listing.changes):
        yield "To tell an upgrade from a commit, measure the commit before it again."
    if listing.noisy:
        _, track, ratio = max(listing.noisy, key=lambda noisy: noisy[2])
        yield (
            f"Too noisy to tell: {counted(len(listing.noisy), 'case')}. A change of "
            f"{words.times(ratio)} could hide in {printable(_name(track))}."
        )


def _heading(machine: Machine, event: Event) -> str:
    commit = machine.commits[event.end].commit
    where = words.whereabouts(machine, event.base, event.end, event.is_creep)
    if event.is_creep:
        return where
    title = f"{commit.hash[:8]} {commit.subject}".strip()
    return f"{title} ({where})" if where else title


def _name(track: Track) -> str:
    benchmark = track.benchmark
    return f"{benchmark.name}: {benchmark.id}" if benchmark.case else benchmark.id


def _line(machine: Machine, event: Event) -> Text:
    track, notes = machine.tracks[event.track], words.notes(machine, event)
    style = "red" if event.is_regression else ""
    if isinstance(event, Change):
        unit = words.unit_of(track.benchmark, event.column)
        before, after = (printable(units.in_unit(x, unit)) for x in (event.before, event.after))
        what = words.size_of(
            event.before, event.after, words.words_of(track.benchmark, event.column)
        )
        detail = f"{before:>8} → {after:<8}"
        style = style or "yellow" * event.may_be_regression
        style = style or "green" * (event.worse is False and event.cause == "code")
    else:
        what = (
            f"failing since {machine.commits[event.commit].commit.hash[:8]}"
            if event.open
            else "broke"
        )
        detail = words.status_words(event.facts.status)
        notes += [event.facts.reason] if event.facts.reason else []
    return Text.assemble(
        (f"  {what:<22}", style),
        f" {detail:<19}  {printable(_name(track))}",
        ("".join(f"  [{printable(note)}]" for note in notes), "dim"),
        "\n",
    )
