"""The table that `attnbench run` prints: one for each sweep, with peers under their problem."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from attnbench.core.grouping import grouped
from attnbench.core.results import FAULTS, Measurement, Result
from attnbench.operators import operator_of
from attnbench.runs import replays, totals
from attnbench.runs.summary import mean_speedups, winners
from attnbench.store.baselines import Comparison, compare
from attnbench.store.saved_runs import SavedRun
from attnbench.text import units
from attnbench.text.blocks import Block, Line
from attnbench.text.wording import counted

_LATER_HEADINGS = ("host", "memory", "error", "compute", "bandwidth", "bytes", "")
_FIGURES = range(2, 9)
NOTABLE_PREPARE = 5e-3  # seconds
_MEANINGS = {
    "model": "bytes are modelled from the algorithm's own memory traffic",
    "minimum": "bytes are inputs plus outputs, the least that any kernel moves",
    "counters": "bytes were counted by the hardware",
    "interpreter": "checked in Triton's interpreter, whose time says nothing of speed",
    "events": "timed with CUDA events for want of CUPTI, which adds microseconds",
    "dense mask": "it had to be given the whole mask, so this row is in no mean",
    "throttled": "the clocks were held down, so the time may be too long",
    "tolerance": "its entry lets it be this many times further off than the check allows",
    "bounded": "its entry says that it assumes small scores, so it was not checked on large ones",
    "prepare reads": "its `prepare` must see each call's values, so work may hide there",
    "beyond": "it is too fast for the work that it stands for, so it wins nothing",
    "unknown": "the driver would not report these, so they may have lengthened the time unseen",
    "shared": "another process was using the card, so the time may be too long",
}


def blocks_of(run: SavedRun) -> Iterator[Block]:
    results, groups = replays.group_calls(run.cases)
    headings = {id(each): calls.heading for calls in groups for each in calls.sums}
    results += [each for calls in groups for each in calls.sums]
    compared = compare(results, run.ceilings, run.baselines)
    by_sweep = list(grouped(compared, lambda row: row.result.sweep).values())
    for rows in by_sweep:
        sweep, on_gpu = rows[0].result.sweep, rows[0].result.case.device == "cuda"
        device = (run.environment.gpu or "no GPU") if on_gpu else run.environment.cpu
        lines = [Line(("", "back end", "time", _versus(rows, run), *_LATER_HEADINGS), "dim")]
        for heading, peers in groupby(
            rows, key=lambda row: headings.get(id(row.result)) or _heading(row.result)
        ):
            lines.append(Line([heading], "cyan"))
            for row in peers:
                lines.append(Line(_cells(row), _style(row), indent=1))
                if (command := row.result.command) and row.result.status in FAULTS:
                    lines.append(Line([f"reproduce: {command}"], indent=2))
        notes = list(_legend(rows, run.baselines.get(sweep)))
        yield Block(lines, _FIGURES, f"{sweep}: {device}", notes)
    statuses = Counter(each.status for each in run.cases)
    summary = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    absent = ", ".join(dict.fromkeys(case_id.partition("/")[0] for case_id in run.left_out))
    left_out = f"Left out where they cannot run: {absent}. Name one in `impl` to see why."
    count = Line([f"{counted(len(run.cases), 'case')}: {summary}"])
    notes = [left_out] if run.left_out else []
    if not run.complete:
        notes.append("The run was cut short, so the fastest implementation may not have run.")
    if run.shard:
        notes.append(f"This is part {run.shard}, so the fastest implementation may be in another.")
    yield Block([count], notes=notes)
    for rows in by_sweep:
        of_sweep = f" in {rows[0].result.sweep}" if len(by_sweep) > 1 else ""
        single = [row for row in rows if id(row.result) not in headings]
        for heading, found in (
            ("Fastest", winners(single)),
            ("Mean speed-up", mean_speedups(rows)),
        ):
            if lines := [Line(cells, indent=1) for cells in found]:
                yield Block(lines, heading=heading + of_sweep)
    yield from replays.blocks_of(groups, run.ceilings)
    yield from totals.blocks_of(run.comparisons)


def _heading(result: Result) -> str:
    return result.case.problem + (f"  ({counted(result.layers, 'layer')})" if result.layers else "")


def _versus(rows: Sequence[Comparison], run: SavedRun) -> str:
    names = {row.baseline.case.impl for row in rows if row.baseline}
    if named := run.baselines.get(rows[0].result.sweep):
        return f"vs {named}"
    operator = operator_of(rows[0].result.case)
    if names <= set(operator.baselines):
        return f"vs {operator.baseline_title}"
    return f"vs {min(names)}" if len(names) == 1 else "speed-up"


def _cells(row: Comparison) -> list[str]:
    result = row.result
    name = result.case.contender
    if result.status != "ok":
        return [name, f"{result.status}: {result.reason}"]
    interpreted = result.timer == "interpreter"
    time = units.seconds(result.seconds)
    return [
        name,
        result.backend or units.MISSING,
        f"({time})" if interpreted else time,
        f"{row.speedup:.2f}×" if row.speedup else units.MISSING,
        units.seconds(result.host_seconds if result.case.device == "cuda" else None),
        units.size(result.peak_bytes),
        _error(result),
        units.flop_rate(result.flops_per_second) + _percent(row.flops_share),
        units.bandwidth(result.bytes_per_second) + _percent(row.bytes_share),
        "" if interpreted else result.bytes_source,
        ", ".join([*_energy(result), *_warnings(row), *_preparation(result)]),
    ]


def _error(measurement: Measurement) -> str:
    error, naive = (measurement.figures.get(name) for name in ("error", "error_naive"))
    if error is None:
        return units.MISSING
    return f"{error:.1e} ({error / naive:.1f}×)" if naive else f"{error:.1e}"


def _energy(measurement: Measurement) -> list[str]:
    joules = measurement.figures.get("joules")
    return [f"{units.energy(joules)} a call"] if joules else []


def _preparation(measurement: Measurement) -> list[str]:
    seconds, held = (measurement.figures.get(f"prepare_{each}", 0) for each in ("seconds", "bytes"))
    if seconds < NOTABLE_PREPARE and held <= (measurement.peak_bytes or 0):
        return []
    return [f"prepare {units.seconds(seconds)} and {units.size(held)}"]


def _percent(share: float | None) -> str:
    return "" if share is None else f" {share:4.0%}"


def _warnings(row: Comparison) -> list[str]:
    measurement, conditions = row.result, row.result.conditions
    found = {
        "beyond the ceiling": row.is_incredible,
        "interpreter": measurement.timer == "interpreter",
        "events": measurement.timer == "events",
        "dense mask": measurement.dense_mask,
        f"throttled ({', '.join(conditions.throttled)})": bool(conditions.throttled),
        "shared": conditions.other_processes > 0,
        f"unknown ({', '.join(conditions.unknown)})": bool(conditions.unknown),
    }
    return [*(warning for warning, holds in found.items() if holds), *measurement.concessions]


def _style(row: Comparison) -> str:
    if row.result.status != "ok":
        return "red" if row.result.status in FAULTS else "dim"
    return "yellow" if _warnings(row) else ""


def _legend(rows: Sequence[Comparison], baseline: str | None) -> Iterator[str]:
    timed = [row for row in rows if row.result.speed]
    if timed and (ceilings := timed[0].ceilings):
        products = [
            f"{dtype} matmul {units.flop_rate(rate)}"
            for dtype, rate in ceilings.flops_per_second.items()
            if any(row.result.case.dtype == dtype for row in timed)
        ]
        copy = f"copy {units.bandwidth(ceilings.bytes_per_second)}"
        yield f"%: of this device's measured ceilings ({', '.join([*products, copy])})"
    baselines = sorted({row.baseline.case.impl for row in timed if row.baseline})
    if not baseline and baselines and baselines != [operator_of(rows[0].result.case).baselines[0]]:
        yield f"The speed-ups are over {' or '.join(baselines)}"
    if any("error" in row.result.figures for row in rows):
        yield "error: the RMS error against float64, and in brackets its ratio to plain torch's"
    words: set[str] = {row.result.bytes_source for row in timed}
    words |= {text for row in rows for text in _warnings(row)}
    for word, meaning in _MEANINGS.items():
        if any(text.startswith(word) for text in words):
            yield f"{word}: {meaning}"
