"""The table that `attnbench run` prints: one for each sweep, with peers under their problem."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from rich.text import Text

from attnbench import units
from attnbench.cli.columns import aligned
from attnbench.cli.comparison import Comparison
from attnbench.measure.results import FAULTS, Environment, Measurement
from attnbench.wording import counted, printable

_LATER_HEADINGS = ("host", "memory", "error", "compute", "bandwidth", "bytes", "")
_FIGURES = range(2, 9)
NOTABLE_PREPARE = 5e-3  # seconds
_MEANINGS = {
    "model": "bytes are modelled from the algorithm's own memory traffic",
    "minimum": "bytes are inputs plus outputs, the least that any kernel moves",
    "counters": "bytes were counted by the hardware",
    "interpreter": "checked in Triton's interpreter, whose time says nothing of speed",
    "events": "timed with CUDA events for want of CUPTI, which adds microseconds",
    "throttled": "the clocks were held down, so the time may be too long",
    "tolerance": "its entry lets it be this many times further off than the check allows",
    "bounded": "its entry says that it assumes small scores, so it was not checked on large ones",
    "unknown": "the driver would not report these, so they may have lengthened the time unseen",
    "shared": "another process was using the card, so the time may be too long",
}


def run_table(
    rows: Sequence[Comparison],
    environment: Environment,
    baselines: Mapping[str, str | None] | None = None,
) -> Iterator[Text]:
    for sweep, group in groupby(rows, key=lambda row: row.outcome.sweep):
        of_sweep = list(group)
        on_gpu = of_sweep[0].outcome.case.device == "cuda"
        device = (environment.gpu or "no GPU") if on_gpu else environment.cpu
        yield Text(printable(f"{sweep}: {device}"), style="bold")
        baseline = (baselines or {}).get(sweep)
        yield from _body(of_sweep, baseline or "SDPA")
        yield from (Text(line, style="dim") for line in _legend(of_sweep, baseline))
        yield Text()
    statuses = Counter(row.outcome.measurement.status for row in rows)
    summary = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    yield Text(f"{counted(len(rows), 'case')}: {summary}")


def _body(rows: Sequence[Comparison], baseline: str) -> Iterator[Text]:
    header = ("", "back end", "time", f"vs {baseline}", *_LATER_HEADINGS)
    styled: list[tuple[Sequence[str], str]] = [(header, "dim")]
    for problem, peers in groupby(rows, key=lambda row: row.outcome.case.problem):
        styled.append(([problem], "cyan"))
        styled += [(_cells(row), _style(row.outcome.measurement)) for row in peers]
    lines = aligned([cells for cells, _ in styled], right=_FIGURES)
    return (Text(line, style=style) for line, (_, style) in zip(lines, styled, strict=True))


def _cells(row: Comparison) -> list[str]:
    outcome, measurement = row.outcome, row.outcome.measurement
    name = "  " + outcome.case.id.replace(f"/{outcome.case.problem}", "", 1).replace("/", " ")
    if measurement.status != "ok":
        return [name, printable(f"{measurement.status}: {measurement.reason}")]
    interpreted = measurement.timer == "interpreter"
    time = units.seconds(measurement.seconds)
    return [
        name,
        printable(measurement.backend or units.MISSING),
        f"({time})" if interpreted else time,
        f"{row.speedup:.2f}×" if row.speedup else units.MISSING,
        units.seconds(measurement.host_seconds if outcome.case.device == "cuda" else None),
        units.size(measurement.peak_bytes),
        _error(measurement),
        units.flop_rate(outcome.flops_per_second) + _percent(row.flops_share),
        units.bandwidth(outcome.bytes_per_second) + _percent(row.bytes_share),
        "" if interpreted else outcome.bytes_source,
        ", ".join([*_warnings(measurement), *_preparation(measurement)]),
    ]


def _error(measurement: Measurement) -> str:
    error, naive = (measurement.figures.get(name) for name in ("error", "error_naive"))
    if error is None:
        return units.MISSING
    return f"{error:.1e} ({error / naive:.1f}×)" if naive else f"{error:.1e}"


def _preparation(measurement: Measurement) -> list[str]:
    seconds, held = (measurement.figures.get(f"prepare_{each}", 0) for each in ("seconds", "bytes"))
    if seconds < NOTABLE_PREPARE and held <= (measurement.peak_bytes or 0):
        return []
    return [f"prepare {units.seconds(seconds)} and {units.size(held)}"]


def _percent(share: float | None) -> str:
    return "" if share is None else f" {share:4.0%}"


def _warnings(measurement: Measurement) -> list[str]:
    conditions = measurement.conditions
    found = {
        "interpreter": measurement.timer == "interpreter",
        "events": measurement.timer == "events",
        f"throttled ({', '.join(conditions.throttled)})": bool(conditions.throttled),
        "shared": conditions.other_processes > 0,
        f"unknown ({', '.join(conditions.unknown)})": bool(conditions.unknown),
    }
    return [*(warning for warning, holds in found.items() if holds), *measurement.concessions]


def _style(measurement: Measurement) -> str:
    if measurement.status != "ok":
        return "red" if measurement.status in FAULTS else "dim"
    return "yellow" if _warnings(measurement) else ""


def _legend(rows: Sequence[Comparison], baseline: str | None) -> Iterator[str]:
    timed = [row for row in rows if row.outcome.flops_per_second]
    if timed and (ceilings := timed[0].ceilings):
        products = [
            f"{dtype} matmul {units.flop_rate(rate)}"
            for dtype, rate in ceilings.flops_per_second.items()
            if any(row.outcome.case.dtype == dtype for row in timed)
        ]
        copy = f"copy {units.bandwidth(ceilings.bytes_per_second)}"
        yield f"%: of this device's measured ceilings ({', '.join([*products, copy])})"
    baselines = sorted({row.baseline.case.impl for row in timed if row.baseline})
    if not baseline and baselines and baselines != ["sdpa"]:
        yield f"vs SDPA: the speed-up over {' or '.join(baselines)}"
    if any("error" in row.outcome.measurement.figures for row in rows):
        yield "error: the RMS error against float64, and in brackets its ratio to naive attention's"
    words: set[str] = {row.outcome.bytes_source for row in timed}
    words |= {text.split()[0] for row in rows for text in _warnings(row.outcome.measurement)}
    yield from (f"{word}: {meaning}" for word, meaning in _MEANINGS.items() if word in words)
