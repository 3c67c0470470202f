"""Changes and failures in words, for the terminal and the dashboard alike."""

from attnbench.core.metrics import METRICS
from attnbench.core.results import Status
from attnbench.history.changes import Change
from attnbench.history.failures import Failure
from attnbench.history.model import METRIC_OF, Benchmark, Machine

_STATUS_WORDS: dict[Status, str] = {
    "oom": "out of memory",
    "wrong": "wrong result",
    "timeout": "timed out",
}
_REMOVED = "no longer measured"


def status_words(status: Status) -> str:
    return _STATUS_WORDS.get(status, status)


def unit_of(benchmark: Benchmark, column: str) -> str:
    return METRIC_OF[column].unit if benchmark.case else benchmark.unit


def words_of(benchmark: Benchmark, column: str) -> tuple[str, str]:
    """For a fall, and for a rise."""
    if benchmark.case:
        return METRIC_OF[column].words
    by_unit = (metric.words for metric in METRICS.values() if metric.unit == benchmark.unit)
    if benchmark.better == "lower":
        return next(by_unit, ("better", "worse"))
    return ("worse", "better") if benchmark.better else ("lower", "higher")


def size_of(before: float, after: float, words: tuple[str, str]) -> str:
    """Such as "1.40× faster": the larger over the smaller, so that it reads one way."""
    low, high = sorted((before, after))
    word = words[after > before]
    if low <= 0:
        return word
    return times(1) if times(high / low) == times(1) else f"{times(high / low)} {word}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"


def whereabouts(machine: Machine, base: int | None, end: int, is_creep: bool) -> str:
    """The range of commits, unless one alone is to blame."""
    suspects = None if base is None else machine.commits_between(base, end)
    if base is None or (suspects in (0, 1) and not is_creep):
        return ""
    first, last = (machine.commits[index].commit.hash[:8] for index in (base, end))
    span = f"{f'{suspects} commits, ' if suspects else ''}{first}..{last}"
    return f"{'slow creep over' if is_creep else 'somewhere in'} {span}"


def notes(machine: Machine, event: Change | Failure) -> list[str]:
    """What a reader must know before blaming the commit."""
    track = machine.tracks[event.track]
    found = [f"environment: {event.note}" if event.cause == "environment" else event.note]
    if isinstance(event, Change):
        found += [
            f"direction unknown for the unit {track.benchmark.unit!r}" * (event.worse is None),
            "it may also be the commit" * event.may_be_the_commit,
            event.accepted and f"accepted: {event.accepted}",
            event.doubt and f"unconfirmed: {event.doubt}",
            "" if event.open else "since undone" if track.is_current else _REMOVED,
        ]
    else:
        end = None if event.fixed is None else machine.commits[event.fixed].commit.hash[:8]
        found += [
            "had never run" * (event.base is None),
            "" if event.open else f"until {end}" if end else _REMOVED,
        ]
    return [note for note in found if note]
