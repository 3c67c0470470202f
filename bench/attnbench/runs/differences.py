"""How two saved runs differ: `attnbench compare`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from attnbench import units
from attnbench.compare.causes import find_causes
from attnbench.errors import Exit
from attnbench.gate.verdicts import RED
from attnbench.implementations import BUILT_IN
from attnbench.measure.gpu_noise import POWER_CAP, POWER_CAP_COST, is_held_down
from attnbench.measure.outcome import Outcome
from attnbench.measure.results import FAULTS, Measurement
from attnbench.measure.subject import NOT_INSTALLED
from attnbench.metrics import METRICS
from attnbench.runs.blocks import Block, Line, as_html, as_text
from attnbench.runs.document import Measured, SavedRun
from attnbench.runs.noise import is_clearly_slower, may_be_the_cpus_mood, noise
from attnbench.sweep.model import DEFAULT_THRESHOLDS, ONE_OFF
from attnbench.wording import counted, percent

_STYLES = {**dict.fromkeys(RED, "red"), "inconclusive": "yellow", "faster": "green", "same": ""}
_HEADER = ("", "before", "after", "change", "noise", "verdict")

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
        self.rows: list[dict[str, Any]] = [_row(*pair, same_box) for pair in pairs]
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
    libraries = (each.outcome.measurement.library for each in run.cases)
    versions = (library.partition(" ") for library in libraries if library)
    return asdict(run.environment) | {name: version for name, _, version in versions}


def _matched(
    before: SavedRun, after: SavedRun
) -> Iterator[tuple[Measured | None, Measured | None]]:
    """By sweep and id, or else by id alone: a one-off may repeat a sweep's case."""
    old, new = (
        {(each.outcome.sweep, each.outcome.case.id): each for each in run.cases}
        for run in (before, after)
    )
    spare = {key[1]: key for key in old if key not in new}
    for key, each in new.items():
        yield old.pop(key if key in old else spare.get(key[1], key), None), each
    yield from ((each, None) for each in old.values())


def _gaps(pairs: list[tuple[Measured | None, Measured | None]]) -> Iterator[str]:
    """What was not compared, and could hide a change for the worse."""
    if lost := sum(_seconds(before) is not None and after is None for before, after in pairs):
        yield f"Not compared: {counted(lost, 'case')} that only the first run has."
    own, compared = set(), set()
    for before, after in pairs:
        latest = after or before
        assert latest
        name = latest.outcome.case.impl
        is_timed = [_seconds(each) is not None for each in (before, after)]
        # Peers and `optional` kernels may not be installed, and a CPU only interprets ours.
        entry = BUILT_IN.get(name)
        is_absent = (latest.outcome.measurement.reason or "").endswith(NOT_INSTALLED)
        is_users = entry is None and (any(is_timed) or not is_absent)
        if is_users or (entry and entry.subject_module == "attnkernels" and any(is_timed)):
            own.add(name)
        if all(is_timed):
            compared.add(name)
    if left := sorted(own - compared):
        yield f"Not compared: no case of {', '.join(left)} was timed in both runs."


def _seconds(case: Measured | None) -> float | None:
    measurement = case.outcome.measurement if case else None
    return measurement.seconds if measurement and measurement.timer != "interpreter" else None


def _as_skipped(case: Measured | None, run: SavedRun) -> Measured | None:
    """A run that names no `impl` leaves out those that skip, which must not hide a loss."""
    if case is None or case.outcome.case.id not in run.left_out:
        return None
    skip = Measurement(status="skipped", reason="it no longer runs this case")
    return case._replace(outcome=replace(case.outcome, measurement=skip))


def _row(before: Measured | None, after: Measured | None, same_box: bool) -> dict[str, Any]:
    latest = after or before
    assert latest
    old, new = (each.outcome.measurement if each else None for each in (before, after))
    times = [_seconds(before), _seconds(after)]
    ratio = share = None
    if before and after and times[0] and times[1]:
        ratio, same_card = times[1] / times[0], same_box and (before.card or 0) == (after.card or 0)
        share = noise(before.outcome.measurement, after.outcome.measurement, same_card=same_card)
        verdict, reason = _rule_on_figures(before.outcome, after.outcome, share)
    else:
        verdict, reason = _rule_on_statuses(old, new)
    outcome = latest.outcome
    return {
        "sweep": outcome.sweep,
        "id": outcome.case.id,
        "before": times[0],
        "after": times[1],
        "ratio": ratio,
        "noise": share,
        "verdict": verdict,
        "reason": reason,
        "causes": [] if verdict == "same" else find_causes(old, new),
        "command": _command(latest),
    }


def _command(case: Measured) -> str | None:
    outcome = case.outcome
    if case.command or outcome.sweep == ONE_OFF:
        return case.command
    return shlex.join(["attnbench", "run", outcome.sweep, "--case", outcome.case.id])


def _rule_on_statuses(old: Measurement | None, new: Measurement | None) -> Ruling:
    if new is None:
        return "removed", None
    if new.status != "ok":
        why = f"{new.status}: {new.reason}"
        if old and old.status in FAULTS and new.status in FAULTS:
            return "inconclusive", f"it fails in both runs ({why})"
        is_broken = new.status in FAULTS or (old and old.status == "ok")
        return "broken" if is_broken else "skipped", why
    if old is None or old.status != "ok":
        return "new", f"before, {old.status}: {old.reason}" if old else None
    return "skipped", "interpreted, so its time means nothing"


def _rule_on_figures(before: Outcome, after: Outcome, share: float) -> Ruling:
    old, new = before.measurement, after.measurement
    if old.timer != new.timer:
        return "inconclusive", f"the runs had different timers: {old.timer} and {new.timer}"
    if before.case.has_other_inputs(after.case):
        return "inconclusive", "the runs replayed different captures"
    if before.flops != after.flops:
        return "inconclusive", "the runs' masks let different pairs through"
    verdict, reason = _rule_on_time(old, new, share)
    for metric in METRICS.values():
        limit, values = metric.limit, [*metric.values(old)[:1], *metric.values(new)[:1]]
        if limit.red and not metric.timed and len(values) == 2:
            allowed = (limit.share or DEFAULT_THRESHOLDS[after.case.device]) * values[0]
            if values[1] - values[0] > max(allowed, limit.slack):
                growth = f"{metric.title} {' to '.join(map(metric.show, values))}"
                verdict = verdict if verdict in RED else limit.red
                reason = "; ".join(filter(None, [reason, growth]))
    return verdict, reason


def _rule_on_time(old: Measurement, new: Measurement, share: float) -> Ruling:
    for name, conditions in (("before", old.conditions), ("after", new.conditions)):
        if conditions.other_processes:
            return "inconclusive", f"another process was on the card {name}"
        if is_held_down(conditions) or set(conditions.throttled) - {POWER_CAP}:
            return "inconclusive", f"throttled {name} ({', '.join(conditions.throttled)})"
    fast, slow = sorted((old, new), key=lambda each: each.seconds or 0)
    assert fast.seconds and slow.seconds
    if slow.seconds <= fast.seconds * (1 + share):
        return "same", None
    if slow.conditions.throttled and slow.seconds <= fast.seconds * (1 + share + POWER_CAP_COST):
        return "inconclusive", "the slower run met the power cap, which can cost that much"
    if not is_clearly_slower(slow, fast, share):
        return "inconclusive", "its samples scatter as widely as the change"
    if may_be_the_cpus_mood(slow, fast):
        return "inconclusive", "a CPU's speed can move that far between runs"
    return "slower" if slow is new else "faster", None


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
