"""What the page is told. The summary draws the first view; whole series load in chunks, on demand.

static/data.js reads these documents, which are always built together with it.
"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from attnbench.history.changes import analyse
from attnbench.history.load import History
from attnbench.history.model import COLUMNS, METRIC_OF, Facts, Floats, Machine, Track
from attnbench.implementations import BUILT_IN
from attnbench.traffic.io_model import model_cost
from attnbench.workload.case import Case, find_feature
from attnbench.workload.features import FEATURES
from attnbench.workload.titles import title

Json = dict[str, Any]

_POINTS_A_CHUNK = 20_000
_DIGITS = 6
_WHOLE = [column for column, metric in METRIC_OF.items() if metric.unit == "bytes"]
_METRIC_KEYS = ("name", "title", "label", "unit", "words", "followed", "timed")


def summary_document(history: History, asv_link: str | None) -> Json:
    tracks = [track for machine in history.machines for track in machine.tracks]
    cases = filter(None, (track.benchmark.case for track in tracks))
    features = {name for case in cases for name, _ in case.features}
    return {
        "asv_link": asv_link,
        "warnings": history.warnings,
        "peers": sorted(
            {case.impl for track in tracks if (case := track.benchmark.case) and track.is_peer}
        ),
        "metrics": [
            {
                "column": column,
                "share": metric.limit.share,
                **{key: getattr(metric, key) for key in _METRIC_KEYS},
            }
            for column, metric in METRIC_OF.items()
        ],
        "features": [name for name in FEATURES if name in features],
        "machines": [_machine(index, machine) for index, machine in enumerate(history.machines)],
    }


def chunk_documents(history: History) -> Iterator[tuple[str, Json]]:
    for index, machine in enumerate(history.machines):
        chunks: dict[str, list[int]] = {}
        for track in range(len(machine.tracks)):
            chunks.setdefault(_chunk_name(index, machine, track), []).append(track)
        for name, tracks in chunks.items():
            points = {track: _points(machine.tracks[track], slice(None)) for track in tracks}
            yield name, {"machine": index, "tracks": points}


def _chunk_name(index: int, machine: Machine, track: int) -> str:
    return f"{index}-{track * len(machine.commits) // _POINTS_A_CHUNK}"


def _machine(index: int, machine: Machine) -> Json:
    analysis = analyse(machine)
    on_branch = machine.on_branch
    tracks = []
    for number, track in enumerate(machine.tracks):
        benchmark = track.benchmark
        end = int((track.commits < on_branch).sum())
        case = benchmark.case
        tracks.append(
            {
                **benchmark._asdict(),
                "case": case and _case(case),
                "model": _model(track),
                "chunk": _chunk_name(index, machine, number),
                "latest": _points(track, slice(end - 1, end)) if end else None,
                "resolution": {k: v.ratio for k, v in analysis.resolution[number].items()},
            }
        )
    return {
        "name": machine.name,
        "ceilings": {device: asdict(peak) for device, peak in machine.ceilings.items()},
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
        "changes": [
            {
                **vars(change),
                "ratio": change.ratio,
                "is_regression": change.is_regression,
                "confirmed": change.confirmed,
            }
            for change in analysis.changes
        ],
    }


def _case(case: Case) -> Json:
    return {
        **vars(case),
        "features": {name: find_feature(name).spell(value) for name, value in case.features},
        "problem": case.problem,
        "title": title(case),
        "family": title(case, with_lengths=False),  # what cases of other lengths share with it
    }


def _model(track: Track) -> Json | None:
    case, facts = track.benchmark.case, track.facts[-1]
    if not (case and case.impl in BUILT_IN and facts.estimated_bytes):
        return None
    if cost := model_cost(case, BUILT_IN[case.impl].algorithm, facts.tiles):
        return asdict(cost)
    # A record with no tiles still holds the HBM bytes that were modelled when it was made.
    return {"hbm_bytes": facts.estimated_bytes} if facts.is_modelled else None


def _points(track: Track, rows: slice) -> Json:
    """Column by column. Each point's facts are an index into a list of the distinct ones."""
    # By identity first, as hashing every point's facts would take longer than all the rest.
    objects = {id(facts): facts for facts in track.facts[rows]}
    distinct: dict[Facts, int] = {}
    index = {key: distinct.setdefault(facts, len(distinct)) for key, facts in objects.items()}
    return {
        "commits": track.commits[rows].tolist(),
        "facts": [index[id(facts)] for facts in track.facts[rows]],
        "distinct_facts": [_facts(facts) for facts in distinct],
        "columns": {
            name: _column(track.column(name)[rows], name not in _WHOLE) for name in COLUMNS
        },
    }


def _facts(facts: Facts) -> Json:
    return {**facts._asdict(), "kernels": [vars(kernel) for kernel in facts.kernels], "tiles": None}


def _column(values: Floats, shorten: bool) -> list[float | None] | float | None:
    """One figure stands for a whole column of it."""
    if shorten:
        with np.errstate(all="ignore"):
            scale = 10.0 ** (_DIGITS - 1 - np.floor(np.log10(abs(values))))
            short = np.round(values * scale) / scale
        values = np.where(np.isfinite(short), short, values)
    figures: list[float | None] = np.where(np.isfinite(values), values, np.array(None)).tolist()
    return figures[0] if figures.count(figures[0]) == len(figures) else figures
