"""What the page is told. The summary draws the first view; other results load in chunks.

static/types.d.ts describes these documents, which are always built together with the page.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, pairwise, product
from typing import Any, get_args

import numpy as np

from attnbench.core.case import Case
from attnbench.core.results import FAULTS, Status
from attnbench.dashboard.figures import describe_metrics, describe_units, figures_of, readings_of
from attnbench.dashboard.standings import Standings, find_standings
from attnbench.dashboard.totals import describe_steps
from attnbench.history import words
from attnbench.history.changes import Analysis, Change, analyse
from attnbench.history.coverage import find_uncompared
from attnbench.history.findings import Finding, find_findings
from attnbench.history.load import History
from attnbench.history.model import CAPTURED_INPUTS, METRIC_OF, Facts, Floats, Machine, Track
from attnbench.history.shifts import Course
from attnbench.operators import OPERATORS, built_in, operator_of
from attnbench.verdict.noise import OTHER_CARD
from attnbench.verdict.unpaired import judge_statuses, margin

Json = dict[str, Any]

# A view wants all commits of a few cases, or all cases of one commit. Both then load little.
_CHUNK = {"tracks": 12, "commits": 100}
_DIGITS = 6
_WHOLE = [metric.name for metric in METRIC_OF.values() if metric.unit == "bytes"]


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def documents(history: History, asv_link: str | None) -> Iterator[tuple[str, object]]:
    """By their names. Each part of a chunk is JSON of its own, to be parsed only if it is drawn."""
    uncompared, _ = find_uncompared(history, ())
    machines = []
    for index, machine in enumerate(history.machines):
        analysis = analyse(machine)
        yield from _chunks(index, machine, analysis)
        yield f"{index}-steps", {0: compact(describe_steps(machine))}
        latest: Standings = {}
        chunk: dict[int, str] = {}
        for commit, standings in enumerate(find_standings(machine, history.baselines)):
            for kind, found in standings.items():
                latest.setdefault(kind, {}).update(found if commit < machine.on_branch else {})
            chunk[commit] = compact(_listed(standings))
            if len(chunk) == _CHUNK["commits"] or commit == len(machine.commits) - 1:
                yield f"{index}-standings-{commit // _CHUNK['commits']}", chunk
                chunk = {}
        notes = {id(each.track): each.why for each in uncompared if each.machine is machine}
        machines.append(_machine(machine, analysis, notes) | {"standings": _listed(latest)})
    yield "summary", compact(_site(history) | {"asv_link": asv_link, "machines": machines})


def _listed(standings: Standings) -> Json:
    return {kind: list(chain(*found.values())) for kind, found in standings.items()}


def _site(history: History) -> Json:
    tracks = [track for machine in history.machines for track in machine.tracks]
    cases = [track.benchmark.case for track in tracks if track.benchmark.case]
    features = {name for case in cases for name, _ in case.features}
    in_order = {name: None for each in OPERATORS.values() for name in each.features}
    statuses = {words.status_words(each): each for each in get_args(Status)} | {"absent": None}
    return {
        "warnings": history.warnings,
        "chunk": _CHUNK,
        "units": describe_units(),
        "metrics": describe_metrics(),
        "choices": [*{name: None for case in cases for name in case.choices}],
        "own_axes": [*{name: None for case in cases for name, _ in case.own_axes}],
        "features": [name for name in in_order if name in features],
        "status_verdicts": {
            f"{before} to {after}": judge_statuses(statuses[before], statuses[after])
            for before, after in product(statuses, repeat=2)
        },
        "other_card": margin(1, OTHER_CARD),
    }


def _chunks(index: int, machine: Machine, analysis: Analysis) -> Iterator[tuple[str, object]]:
    starts = range(0, len(machine.commits) + _CHUNK["commits"], _CHUNK["commits"])
    for first in range(0, len(machine.tracks), _CHUNK["tracks"]):
        chunks: list[dict[int, str]] = [{} for _ in starts[1:]]
        for number, track in enumerate(machine.tracks[first : first + _CHUNK["tracks"]], first):
            edges = np.searchsorted(track.commits, starts).tolist()
            for chunk, (start, end) in zip(chunks, pairwise(edges), strict=True):
                if start < end:
                    points = _points(track, analysis.courses[number], slice(start, end))
                    chunk[number] = compact(points)
        for part, chunk in enumerate(chunks):
            yield f"{index}-{first // _CHUNK['tracks']}-{part}", chunk


def _machine(machine: Machine, analysis: Analysis, uncompared: dict[int, str]) -> Json:
    tracks, run_at = [], np.zeros(len(machine.commits), dtype=int)
    for track, courses in zip(machine.tracks, analysis.courses, strict=True):
        benchmark, end = track.benchmark, int((track.commits < machine.on_branch).sum())
        timed = len(set(track.commits[:end][np.isfinite(track.column("value")[:end])].tolist()))
        run_at[track.commits] = track.runs
        tracks.append(
            {
                **benchmark._asdict(),
                "case": benchmark.case and _case(benchmark.case),
                "words": words.words_of(benchmark, "value"),
                "is_peer": track.is_peer,
                "is_current": track.is_current,
                "has_history": timed > 1,
                "uncompared": uncompared.get(id(track)) if timed > 1 else "measured only once",
                "recent": _points(track, courses, slice(max(end - 2, 0), end)) if end else None,
                "noise": {column: round(each.noise, 4) for column, each in courses.items()},
                "is_noisy": courses["value"].is_noisy,
            }
        )
    findings = find_findings(machine, [*analysis.changes, *analysis.failures])
    return {
        "name": machine.name,
        "gap": machine.gap,
        "commits": [
            {
                "hash": revision.commit.hash,
                "subject": revision.commit.subject,
                "date": revision.commit.date,
                "url": revision.url,
                "on_branch": revision.on_branch,
                "ceilings": {
                    device: asdict(peak) for device, peak in machine.ceilings[run].items()
                },
            }
            for revision, run in zip(machine.commits, run_at.tolist(), strict=True)
        ],
        "tracks": tracks,
        "changes": [_change(machine, change) for change in analysis.changes],
        "findings": list(map(_finding, findings)),
    }


def _change(machine: Machine, change: Change) -> Json:
    keys = ("track", "commit", "base", "end", "kind", "cause", "ratio", "worse", "confirmed")
    return {
        **{key: getattr(change, key) for key in keys},
        "whereabouts": words.whereabouts(machine, change.base, change.end, change.is_creep),
        "notes": words.notes(machine, change),
        "readings": readings_of(change, machine.tracks[change.track]),
    }


def _finding(finding: Finding) -> Json:
    keys = ("id", "kind", "title", "base", "end", "whereabouts", "details", "bisect")
    return {
        **{key: getattr(finding, key) for key in keys},
        "metric": METRIC_OF[finding.column].name,
        "tracks": list(dict.fromkeys(event.track for event in finding.events)),
    }


def _case(case: Case) -> Json:
    return {
        "kv_len": vars(case).get("seq_len"),  # which is the length that is charted
        **vars(case),
        "op": case.op,
        "choices": case.choices,
        "features": {feature.name: feature.spell(value) for feature, value in case.settings},
        "problem": case.problem,
        "title": case.title(),
        "family": case.title(with_lengths=False),  # what cases of other lengths share with it
        "traits": case.traits,
    }


def _points(track: Track, courses: dict[str, Course], rows: slice) -> Json:
    """Column by column. Each point's facts are an index into a list of the distinct ones."""
    # By identity first, as hashing every point's facts would take longer than all the rest.
    objects = {id(facts): facts for facts in track.facts[rows]}
    distinct: dict[Facts, int] = {}
    index = {key: distinct.setdefault(facts, len(distinct)) for key, facts in objects.items()}
    kernel_seconds = track.kernel_seconds[rows]
    figures = figures_of(track, rows)
    return {
        "commits": track.commits[rows].tolist(),
        "kernel_seconds": kernel_seconds if any(kernel_seconds) else None,
        "facts": [index[id(facts)] for facts in track.facts[rows]],
        "distinct_facts": [_facts(facts, track.benchmark.case) for facts in distinct],
        "figures": {
            name: _column(each, None if name in _WHOLE else _DIGITS)
            for name, each in figures.items()
        },
        "margins": {
            column: _margins(course, rows, _DIGITS if column == "value" else 3)
            for column, course in courses.items()
            if not np.isnan(figures[METRIC_OF[column].name]).all()
        },
    }


def _margins(course: Course, rows: slice, digits: int) -> list[Any]:
    """Those of `Figure`, and its pace. As shares of the value, which seldom differ between rows."""
    value, *margins, pace = course.figures.at(rows)
    size = np.where(value == 0, 1, abs(value))
    return [
        *(_column(each / size, digits) for each in margins),
        _column(np.atleast_1d(pace), digits),
    ]


def _facts(facts: Facts, case: Case | None) -> Json:
    keys = ("reason", "setup", "timer", "backend", "dense_mask", "disturbances", "concessions")
    work = ("flops", "bytes", "bytes_source", "l2_bytes")
    return {
        **{key: getattr(facts, key) for key in keys + work},
        "status": words.status_words(facts.status),
        # Results that are known to differ in one of these did other work, or by another clock.
        "basis": [facts.timer, facts.flops, dict(facts.setup).get(CAPTURED_INPUTS)],
        "is_fault": facts.status in FAULTS,
        "kernels": [vars(kernel) for kernel in facts.kernels],
        "model": case and _model(facts, case),
    }


def _model(facts: Facts, case: Case) -> Json | None:
    """HBM bytes as they were modelled for that result, and the rest from the tiles that it ran."""
    if not facts.is_modelled:
        return None
    entry = built_in(case)
    cost = entry and operator_of(case).model_cost(case, entry.algorithm, facts.tiles)
    return (asdict(cost) if cost else {}) | {"hbm_bytes": facts.estimated_bytes}


def _column(values: Floats, digits: int | None) -> list[float | None] | float | None:
    """One figure stands for a whole column of it."""
    if np.isnan(values).all():
        return None
    if digits:
        with np.errstate(all="ignore"):
            power = digits - 1 - np.floor(np.log10(abs(values)))
            up, down = 10.0 ** np.maximum(power, 0), 10.0 ** np.maximum(-power, 0)
            short = np.round(values * up / down) * down / up
        values = np.where(np.isfinite(short), short, values)
    figures: list[float | None] = np.where(np.isfinite(values), values, np.array(None)).tolist()
    return figures[0] if figures.count(figures[0]) == len(figures) else figures
