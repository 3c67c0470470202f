"""What the page is told. The summary draws the first view; other results load in chunks.

static/types.d.ts describes these documents, which are always built together with the page.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from attnbench.dashboard.figures import describe_metrics, describe_units, figures_of, readings_of
from attnbench.history import words
from attnbench.history.changes import Change, analyse
from attnbench.history.failures import Failure
from attnbench.history.load import History
from attnbench.history.model import METRIC_OF, Facts, Floats, Machine, Track
from attnbench.implementations import BUILT_IN
from attnbench.measure.results import FAULTS
from attnbench.traffic.io_model import model_cost
from attnbench.workload.case import Case, find_feature
from attnbench.workload.features import FEATURES
from attnbench.workload.titles import title

Json = dict[str, Any]

# A view wants all commits of a few cases, or all cases of one commit. Both then load little.
_CHUNK = {"tracks": 12, "commits": 100}
_DIGITS = 6
_WHOLE = [metric.name for metric in METRIC_OF.values() if metric.unit == "bytes"]


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def summary_document(history: History, asv_link: str | None) -> Json:
    tracks = [track for machine in history.machines for track in machine.tracks]
    cases = filter(None, (track.benchmark.case for track in tracks))
    features = {name for case in cases for name, _ in case.features}
    return {
        "asv_link": asv_link,
        "warnings": history.warnings,
        "chunk": _CHUNK,
        "units": describe_units(),
        "metrics": describe_metrics(),
        "features": [name for name in FEATURES if name in features],
        "machines": [_machine(machine, history.baselines) for machine in history.machines],
    }


def chunk_documents(history: History) -> Iterator[tuple[str, dict[int, str]]]:
    """Each track's part is JSON of its own, so that the page parses only those that it draws."""
    for index, machine in enumerate(history.machines):
        starts = range(0, len(machine.commits) + _CHUNK["commits"], _CHUNK["commits"])
        for first in range(0, len(machine.tracks), _CHUNK["tracks"]):
            chunks: list[dict[int, str]] = [{} for _ in starts[1:]]
            for number, track in enumerate(machine.tracks[first : first + _CHUNK["tracks"]], first):
                edges = np.searchsorted(track.commits, starts).tolist()
                for chunk, (start, end) in zip(chunks, pairwise(edges), strict=True):
                    if start < end:
                        chunk[number] = compact(_points(track, slice(start, end)))
            for part, chunk in enumerate(chunks):
                yield f"{index}-{first // _CHUNK['tracks']}-{part}", chunk


def _machine(machine: Machine, baselines: dict[str, str]) -> Json:
    analysis = analyse(machine)
    tracks = []
    for track, resolution in zip(machine.tracks, analysis.resolution, strict=True):
        benchmark, end = track.benchmark, int((track.commits < machine.on_branch).sum())
        case = benchmark.case
        tracks.append(
            {
                **benchmark._asdict(),
                "case": case and _case(case),
                "words": words.words_of(benchmark, "value"),
                "is_peer": track.is_peer,
                "is_baseline": case is not None and case.impl == baselines.get(benchmark.name),
                "is_current": track.is_current,
                "recent": _points(track, slice(max(end - 2, 0), end)) if end else None,
                "resolution": {column: vars(each) for column, each in resolution.items()},
            }
        )
    return {
        "name": machine.name,
        "ceilings": {device: asdict(peak) for device, peak in machine.ceilings.items()},
        "gap": machine.gap,
        "commits": [
            {
                "hash": revision.commit.hash,
                "subject": revision.commit.subject,
                "date": revision.commit.date,
                "url": revision.url,
                "on_branch": revision.on_branch,
            }
            for revision in machine.commits
        ],
        "tracks": tracks,
        "changes": [_change(machine, change) for change in analysis.changes],
        "failures": [_failure(machine, failure) for failure in analysis.failures],
    }


def _event(machine: Machine, event: Change | Failure) -> Json:
    keys = ("track", "commit", "cause", "open", "is_regression")
    return {
        **{key: getattr(event, key) for key in keys},
        "whereabouts": words.whereabouts(machine, event),
        "notes": words.notes(machine, event),
    }


def _change(machine: Machine, change: Change) -> Json:
    keys = ("column", "kind", "base", "end", "ratio", "worse", "confirmed", "is_in_doubt")
    return {
        **_event(machine, change),
        **{key: getattr(change, key) for key in keys},
        "readings": readings_of(change, machine.tracks[change.track]),
    }


def _failure(machine: Machine, failure: Failure) -> Json:
    return {
        **_event(machine, failure),
        "end": failure.commit if failure.fixed is None else failure.fixed,
        "status": words.status_words(failure.facts.status),
        "reason": failure.facts.reason,
    }


def _case(case: Case) -> Json:
    on_any_inputs = replace(case, features=tuple(f for f in case.features if f[0] != "inputs"))
    return {
        **vars(case),
        "features": {name: find_feature(name).spell(value) for name, value in case.features},
        "problem": case.problem,
        "title": title(case),
        "family": title(case, with_lengths=False),  # what cases of other lengths share with it
        "on_any_inputs": {"problem": on_any_inputs.problem, "title": title(on_any_inputs)},
    }


def _points(track: Track, rows: slice) -> Json:
    """Column by column. Each point's facts are an index into a list of the distinct ones."""
    # By identity first, as hashing every point's facts would take longer than all the rest.
    objects = {id(facts): facts for facts in track.facts[rows]}
    distinct: dict[Facts, int] = {}
    index = {key: distinct.setdefault(facts, len(distinct)) for key, facts in objects.items()}
    kernel_seconds = track.kernel_seconds[rows]
    return {
        "commits": track.commits[rows].tolist(),
        "kernel_seconds": kernel_seconds if any(kernel_seconds) else None,
        "facts": [index[id(facts)] for facts in track.facts[rows]],
        "distinct_facts": [_facts(facts, track.benchmark.case) for facts in distinct],
        "figures": {
            name: _column(values, name not in _WHOLE)
            for name, values in figures_of(track, rows).items()
        },
    }


def _facts(facts: Facts, case: Case | None) -> Json:
    keys = ("reason", "setup", "timer", "backend", "dense_mask", "disturbances", "concessions")
    work = ("flops", "bytes", "bytes_source", "l2_bytes")
    return {
        **{key: getattr(facts, key) for key in keys + work},
        "status": words.status_words(facts.status),
        "is_fault": facts.status in FAULTS,
        "kernels": [vars(kernel) for kernel in facts.kernels],
        "model": case and _model(facts, case),
    }


def _model(facts: Facts, case: Case) -> Json | None:
    """HBM bytes as they were modelled for that result, and the rest from the tiles that it ran."""
    if not facts.is_modelled:
        return None
    entry = BUILT_IN.get(case.impl)
    cost = entry and model_cost(case, entry.algorithm, facts.tiles)
    return (asdict(cost) if cost else {}) | {"hbm_bytes": facts.estimated_bytes}


def _column(values: Floats, shorten: bool) -> list[float | None] | float | None:
    """One figure stands for a whole column of it."""
    if np.isnan(values).all():
        return None
    if shorten:
        with np.errstate(all="ignore"):
            power = _DIGITS - 1 - np.floor(np.log10(abs(values)))
            up, down = 10.0 ** np.maximum(power, 0), 10.0 ** np.maximum(-power, 0)
            short = np.round(values * up / down) * down / up
        values = np.where(np.isfinite(short), short, values)
    figures: list[float | None] = np.where(np.isfinite(values), values, np.array(None)).tolist()
    return figures[0] if figures.count(figures[0]) == len(figures) else figures
