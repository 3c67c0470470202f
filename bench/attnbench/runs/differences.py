"""How two saved runs differ: `attnbench compare`."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from attnbench.core.errors import Exit
from attnbench.core.grouping import grouped
from attnbench.core.metrics import METRICS, RED
from attnbench.core.results import Measurement, Result
from attnbench.operators import built_in
from attnbench.project.subject import NOT_INSTALLED
from attnbench.store.saved_runs import SavedRun
from attnbench.sweep.model import ONE_OFF
from attnbench.text import units
from attnbench.text.blocks import Block, Line, as_html, as_text
from attnbench.text.wording import counted, percent
from attnbench.verdict import unpaired
from attnbench.verdict.causes import find_causes
from attnbench.verdict.machine import ceiling_move, machine_moves
from attnbench.verdict.noise import BUSY_CPU, OTHER_CARD, metric_noise, time_noise
from attnbench.verdict.peers import is_peer

_STYLES = {**dict.fromkeys(RED, "red"), "inconclusive": "yellow", "faster": "green", "same": ""}
_WORDS = METRICS["time"].words
_HEADER = ("", "before", "after", "change", "noise", "verdict")

Pair = tuple[Result | None, Result | None]
Ruling = tuple[str, str | None]  # a verdict, and its reason


class Differences:
    """Two runs, case by case. It shows as a table, in a terminal and in Jupyter."""

    def __init__(self, before: SavedRun, after: SavedRun) -> None:
        self._complete = before.complete and after.complete
        old, new = _setup(before), _setup(after)
        self.environment: dict[str, dict[str, str | None]] = {
            name: {"before": old[name], "after": new[name]}
            for name in old
            if name in new and old[name] != new[name]
        }
        same_box = not {"host", "gpu"} & self.environment.keys()
        pairs = [(one, other or _as_skipped(one, after)) for one, other in _matched(before, after)]
        # Where the environments differ, what that does is the question, and excuses nothing.
        is_alike = before.environment == after.environment
        paces = _paces(pairs, before, after) if is_alike else [1.0] * len(pairs)
        self.rows: list[dict[str, Any]] = [
            _row(*pair, same_box, pace) for pair, pace in zip(pairs, paces, strict=True)
        ]
        self._gaps = list(_gaps(pairs))

    @property
    def exit_status(self) -> Exit:
        verdicts = {row["verdict"] for row in self.rows}
        if verdicts & RED:
            return Exit.SUBJECT_AT_FAULT
        is_settled = self._complete and not self._gaps and "inconclusive" not in verdicts
        return Exit.OK if is_settled and verdicts & {"same", "faster"} else Exit.NO_VERDICT

    def __repr__(self) -> str:
        return as_text(self._blocks()).plain

    def __rich__(self) -> object:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        changes = [
            Line([name, f"{each['before']} to {each['after']}"], indent=1)
            for name, each in self.environment.items()
        ]
        yield Block(changes, heading=f"The environments {'differ' if changes else 'are the same'}")
        lines = [line for row in self.rows for line in _lines(row)]
        yield Block([Line(_HEADER, "dim"), *lines], right=range(1, 5))
        tally = Counter(row["verdict"] for row in self.rows).most_common()
        summary = ", ".join(f"{number} {verdict}" for verdict, number in tally)
        notes = [] if self._complete else ["A run was cut short, so it may lack cases."]
        if not any(row["ratio"] for row in self.rows):
            notes.append("No case was timed in both runs.")
        notes += self._gaps
        yield Block([Line([f"{counted(len(self.rows), 'case')}: {summary}"])], notes=notes)


def _setup(run: SavedRun) -> dict[str, str | None]:
    libraries = (each.library for each in run.cases)
    versions = (library.partition(" ") for library in libraries if library)
    return asdict(run.environment) | {name: version for name, _, version in versions}


def _matched(before: SavedRun, after: SavedRun) -> Iterator[Pair]:
    """By sweep and id, or else by id alone: a one-off may repeat a sweep's case."""
    old, new = ({(each.sweep, each.case.id): each for each in run.cases} for run in (before, after))
    spare = {key[1]: key for key in old if key not in new}
    for key, each in new.items():
        yield old.pop(key if key in old else spare.get(key[1], key), None), each
    yield from ((each, None) for each in old.values())


def _paces(pairs: list[Pair], before: SavedRun, after: SavedRun) -> Iterator[float]:
    """For each case of the project's own, how much slower the machine was in the second run."""
    witnesses = [
        (new.case, np.log([seconds / earlier]))
        for old, new in pairs
        if old and new and (earlier := _seconds(old)) and (seconds := _seconds(new))
        if is_peer(new) and old.way == new.way
    ]
    by_problem = grouped(witnesses, lambda each: (each[0].device, each[0].problem))
    for _, new in pairs:
        if new is None or is_peer(new):
            yield 1.0
            continue
        case = new.case
        peers = [move for _, move in by_problem.get((case.device, case.problem), [])]
        ceiling = ceiling_move(before.ceilings, after.ceilings, case, new.flops, new.bytes)
        yield math.exp(machine_moves(peers, np.array([ceiling]))[0])


def _gaps(pairs: list[Pair]) -> Iterator[str]:
    """What was not compared, and could hide a change for the worse."""
    if lost := sum(_seconds(before) is not None and after is None for before, after in pairs):
        yield f"Not compared: {counted(lost, 'case')} that only the first run has."
    own, compared = set(), set()
    for before, after in pairs:
        latest = after or before
        assert latest
        name = latest.case.impl
        is_timed = [_seconds(each) is not None for each in (before, after)]
        # Peers and `optional` kernels may not be installed, and a CPU only interprets ours.
        entry = built_in(latest.case)
        is_absent = (latest.reason or "").endswith(NOT_INSTALLED)
        is_users = entry is None and (any(is_timed) or not is_absent)
        if is_users or (entry and entry.subject_module == "attnkernels" and any(is_timed)):
            own.add(name)
        if all(is_timed):
            compared.add(name)
    if left := sorted(own - compared):
        yield f"Not compared: no case of {', '.join(left)} was timed in both runs."


def _seconds(case: Result | None) -> float | None:
    return case.seconds if case and case.timer != "interpreter" else None


def _as_skipped(case: Result | None, run: SavedRun) -> Result | None:
    """A run that names no `impl` leaves out those that skip, which must not hide a loss."""
    if case is None or case.case.id not in run.left_out:
        return None
    skip = Measurement(status="skipped", reason="it no longer runs this case")
    return replace(case, **vars(skip))


def _row(
    before: Result | None, after: Result | None, same_box: bool, pace: float
) -> dict[str, Any]:
    latest = after or before
    assert latest
    times = [_seconds(before), _seconds(after)]
    ratio = share = None
    if before and after and times[0] and times[1]:
        ratio, same_card = times[1] / times[0], same_box and (before.card or 0) == (after.card or 0)
        more_noise = 0 if same_card or before.timer == "wall" else OTHER_CARD
        share = time_noise(min(times[0], times[1]), before.timer) + more_noise
        verdict, reason = _rule_on_figures(before, after, more_noise, pace)
    else:
        verdict, reason = _rule_on_statuses(before, after)
    return {
        "sweep": latest.sweep,
        "id": latest.case.id,
        "before": times[0],
        "after": times[1],
        "ratio": ratio,
        "noise": share,
        "verdict": verdict,
        "reason": reason,
        "causes": [] if verdict == "same" else find_causes(before, after),
        "command": _command(latest),
    }


def _command(result: Result) -> str | None:
    if result.command or result.sweep == ONE_OFF:
        return result.command
    return shlex.join(["attnbench", "run", result.sweep, "--case", result.case.id])


def _rule_on_statuses(old: Measurement | None, new: Measurement | None) -> Ruling:
    verdict = unpaired.judge_statuses(old.status if old else None, new.status if new else None)
    if new and new.status != "ok":
        why = f"{new.status}: {new.reason}"
        return verdict, f"it fails in both runs ({why})" if verdict == "inconclusive" else why
    if verdict == "new" and old:
        return verdict, f"before, {old.status}: {old.reason}"
    return verdict, "interpreted, so its time means nothing" if verdict == "skipped" else None


def _rule_on_figures(old: Result, new: Result, more_noise: float, pace: float) -> Ruling:
    if old.timer != new.timer:
        return "inconclusive", f"the runs had different timers: {old.timer} and {new.timer}"
    if old.case.has_other_inputs(new.case):
        return "inconclusive", "the runs replayed different captures"
    if old.flops != new.flops:
        return "inconclusive", "the runs' masks let different pairs through"
    verdict, reason = _rule_on_time(old, new, more_noise, pace)
    for metric in METRICS.values():
        limit, values = metric.limit, [*metric.values(old)[:1], *metric.values(new)[:1]]
        is_comparable = len(values) == 2 and metric.method(old) == metric.method(new)
        if limit.red and not metric.timed and is_comparable:
            figures = (unpaired.reading(each, metric_noise(metric), limit.slack) for each in values)
            if unpaired.judge(*figures) == "higher":
                growth = f"{metric.title} {' to '.join(map(metric.show, values))}"
                verdict = verdict if verdict in RED else limit.red
                reason = "; ".join(filter(None, [reason, growth]))
    return verdict, reason


def _rule_on_time(old: Measurement, new: Measurement, more_noise: float, pace: float) -> Ruling:
    """Each doubt is added in turn, so that the reason is the first that leaves no verdict."""
    for name, side in (("before", old), ("after", new)):
        if disturbance := unpaired.disturbance(side.conditions):
            return "inconclusive", f"{name}: {disturbance}"
    before, after = (unpaired.time_figure(side, more_noise) for side in (old, new))
    assert before and after
    is_capped = (old if before.value > after.value else new).conditions.throttled
    why = "its samples scatter as widely as the change"
    why += ", or the power cap slowed it" * bool(is_capped)
    doubts = {why: (before, after)}
    if old.timer == "wall":
        before, after = (unpaired.with_doubt(each, BUSY_CPU) for each in (before, after))
        doubts["a CPU's speed can move that far between runs"] = before, after
    machine = f"the machine itself was {max(pace, 1 / pace):.2f}× {_WORDS[pace > 1]}"
    doubts[f"{machine}, by its peers or its ceilings"] = before, after._replace(pace=pace)
    for reason, figures in doubts.items():
        if (verdict := unpaired.judge(*figures)) == "inconclusive":
            return verdict, reason
    return unpaired.verdict_word(verdict, _WORDS), None


def _lines(row: dict[str, Any]) -> Iterator[Line]:
    ratio, verdict = row["ratio"], row["verdict"]
    change = units.MISSING
    if ratio:
        change = f"{ratio:.2f}× slower" if ratio > 1 else f"{1 / ratio:.2f}× faster"
    cells = [
        f"{row['sweep']}/{row['id']}",
        *(units.seconds(row[side]) for side in ("before", "after")),
        f"({change})" if ratio and verdict in ("same", "inconclusive") else change,
        f"±{percent(row['noise'])}" if ratio else units.MISSING,
        verdict,
    ]
    yield Line(cells, _STYLES.get(verdict, "dim"))
    details = [row["reason"], *row["causes"]]
    if row["command"] and verdict in (*RED, "inconclusive"):
        details.append(f"reproduce: {row['command']}")
    yield from (Line([detail], indent=1) for detail in details if detail)
