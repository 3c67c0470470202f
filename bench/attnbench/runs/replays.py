"""A capture's many calls as a few rows: calls that are alike are summed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attnbench.core.grouping import grouped
from attnbench.core.results import FAULTS, Ceilings, Result
from attnbench.core.spec import Replay
from attnbench.operators import operator_of
from attnbench.text import units
from attnbench.text.blocks import Block, Line
from attnbench.text.wording import counted, told_apart
from attnbench.verdict.peers import Entry, fastest_first

_SUMMED_FIGURES = ("joules", "prepare_seconds")


class Calls(NamedTuple):
    """Those of one capture that are alike."""

    replay: Replay
    names: frozenset[str]
    sums: list[Result]  # one for each implementation, under the first call's case

    @property
    def heading(self) -> str:
        capture, phase, shape = self.replay
        return f"{capture}, {phase}, the sum of {counted(len(self.names), 'call')}: {shape}"


def group_calls(results: Sequence[Result]) -> tuple[list[Result], list[Calls]]:
    """The results that stay as they are, and the groups. A lone call of a capture stays."""
    pairs = [(each, operator_of(each.case).replay(each.case)) for each in results]
    distinct = {(one.sweep, of.capture, one.case.feature("inputs")) for one, of in pairs if of}
    calls = Counter((sweep, capture) for sweep, capture, _ in distinct)
    files = Counter(Path(path).name for path in {path for _, path in calls})
    kept, alike = [], defaultdict(list)
    for result, replay in pairs:
        if replay and calls[result.sweep, replay.capture] > 1:
            name = Path(replay.capture).name
            named = replay._replace(capture=name) if files[name] == 1 else replay
            alike[result.sweep, named].append(result)
        else:
            kept.append(result)
    return kept, [_calls(replay, own) for (_, replay), own in alike.items()]


def _calls(replay: Replay, results: list[Result]) -> Calls:
    names = frozenset(each.case.feature("inputs") for each in results)
    by_contender = grouped(results, lambda each: each.case.contender).values()
    sums = [
        replace(
            _summed(own, len(names)),
            case=replace(results[0].case, impl=own[0].case.impl, knobs=own[0].case.knobs),
        )
        for own in by_contender
    ]
    return Calls(replay, names, sums)


def _summed(own: list[Result], count: int) -> Result:
    """A sum needs every call. What does not add up is that of the worst call."""
    if failed := [each for each in own if each.status != "ok"]:
        first = min(failed, key=lambda each: each.status not in FAULTS)
        some = f"{len(failed)} of {count} calls; " * (len(failed) < count)
        return replace(first, reason=f"{some}{first.reason}")
    if len(own) < count:
        return replace(own[0], status="skipped", reason=f"it ran {len(own)} of {count}", samples=())
    worst = max(own, key=lambda each: each.figures.get("error", 0))
    conditions = worst.conditions
    for each in own:
        conditions = conditions.worst(each.conditions)
    summed = {
        name: sum(each.figures.get(name, 0) for each in own)
        for name in _SUMMED_FIGURES
        if name in worst.figures
    }
    return replace(
        worst,
        samples=(sum(each.seconds or 0 for each in own),),
        host_seconds=sum(each.host_seconds or 0 for each in own) or None,
        peak_bytes=max(each.peak_bytes or 0 for each in own) or None,
        flops=sum(each.flops for each in own),
        bytes=sum(each.bytes for each in own),
        backend=", ".join(dict.fromkeys(each.backend for each in own if each.backend)) or None,
        dense_mask=any(each.dense_mask for each in own),
        conditions=conditions,
        figures=worst.figures | summed,
    )


def blocks_of(groups: Sequence[Calls], ceilings: Mapping[str, Ceilings]) -> Iterator[Block]:
    for (_, capture), own in grouped(groups, _replayed).items():
        rounds = _rounds(own)
        _, settings = told_apart([first.replay.shape.split(" · ") for first, *_ in rounds])
        for one, words in zip(rounds, settings, strict=True):
            phases = grouped(one, lambda calls: calls.replay.phase)
            rows = {**phases, **({"all": one} if len(phases) > 1 else {})}
            lines = [Line(("", "calls", "time", "torch alone", "fastest"), "dim")]
            lines += [Line(_cells(phase, some, ceilings), indent=1) for phase, some in rows.items()]
            lacking = len(_names(own) - _names(one))
            notes = [f"It lacks {counted(lacking, 'call')} that another total has."] * bool(lacking)
            yield Block(lines, range(1, 4), " · ".join([f"Attention in {capture}", *words]), notes)


def _replayed(calls: Calls) -> tuple[str, str]:
    return calls.sums[0].sweep, calls.replay.capture


def _rounds(groups: Sequence[Calls]) -> list[list[Calls]]:
    """An axis with several values replays each call several times. A total has each once."""
    rounds: list[list[Calls]] = []
    times_replayed: Counter[str] = Counter()
    for calls in groups:
        turn = max(times_replayed[name] for name in calls.names)
        rounds += [[]] * (turn == len(rounds))
        rounds[turn].append(calls)
        for name in calls.names:
            times_replayed[name] = turn + 1
    return rounds


def _names(groups: Sequence[Calls]) -> set[str]:
    return {name for calls in groups for name in calls.names}


def _cells(phase: str, groups: Sequence[Calls], ceilings: Mapping[str, Ceilings]) -> list[str]:
    def best(results: Iterable[Result]) -> Result | None:
        entries = fastest_first(Entry.of(one, ceilings.get(one.case.device)) for one in results)
        return next((each.source for each in entries if each.time), None)

    fastest = [best(calls.sums) for calls in groups]
    in_torch = [
        best(one for one in calls.sums if one.case.impl in operator_of(one.case).in_torch)
        for calls in groups
    ]
    names = (", ".join([one.case.contender, *one.concessions]) for one in fastest if one)
    return [
        phase,
        str(len(_names(groups))),
        *(units.seconds(_whole(each)) for each in (fastest, in_torch)),
        "; ".join(dict.fromkeys(names)),
    ]


def _whole(results: Sequence[Result | None]) -> float | None:
    return sum(each.seconds or 0 for each in results if each) if all(results) else None
