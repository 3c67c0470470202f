"""Any project's asv results, in format 1 or 2. A file's content counts, never its name."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from attnbench.history.direction import better_direction
from attnbench.history.model import COLUMNS, Benchmark, Facts, Run, Setup, shared
from attnbench.project.git import Commit
from attnbench.store.asv_form import VERSION
from attnbench.store.files import Warn

Json = dict[str, Any]

# What reading JSON of an unexpected shape raises.
_MALFORMED = (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError)
_UNIT_BY_PREFIX = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
_NO_REASON = "asv records no reason"


def read_asv_runs(results_dir: Path, commit_url: str | None, warn: Warn) -> Iterator[Run]:
    folders = [results_dir, *sorted(path for path in results_dir.iterdir() if path.is_dir())]
    # Beside records, asv's files are derived from them, but for any hand-written benchmarks.
    beside_records = {folder for folder in folders if any(folder.glob("records/*.jsonl"))}
    if beside_records and not _lists_hand_written(results_dir / "benchmarks.json"):
        folders = [folder for folder in folders if folder not in beside_records]
    paths = [
        path
        for folder in folders
        for path in sorted(folder.glob("*.json"))
        if path.name not in ("machine.json", "benchmarks.json")
    ]
    units = _read_units(results_dir / "benchmarks.json", warn) if paths else {}
    for path in paths:
        try:
            document = json.loads(path.read_bytes())
            yield _run(document, path.parent.name, units, commit_url, path.parent in beside_records)
        except _MALFORMED as error:
            warn(f"stepped over {path}: not an asv result ({type(error).__name__}: {error})")


def _lists_hand_written(path: Path) -> bool:
    try:
        entries = json.loads(path.read_bytes()).values()
        return any(isinstance(each, dict) and each.get("version") != VERSION for each in entries)
    except _MALFORMED:
        return False


def _read_units(path: Path, warn: Warn) -> dict[str, str]:
    try:
        entries = json.loads(path.read_bytes())
        return {
            name: str(entry["unit"])
            for name, entry in entries.items()
            if isinstance(entry, dict) and entry.get("unit")
        }
    except _MALFORMED as error:
        warn(f"units are guessed from names, as {path} cannot be read ({error})")
        return {}


def _run(
    document: Json, folder: str, units: dict[str, str], commit_url: str | None, has_records: bool
) -> Run:
    if document.get("version") not in (1, 2):
        raise ValueError(f"format {document.get('version')!r} is neither 1 nor 2")
    rows = _rows_v2(document) if document["version"] == 2 else _rows_v1(document)
    libraries = {"python": document.get("python"), **(document.get("requirements") or {})}
    setup: Setup = tuple((name, str(value or "any")) for name, value in libraries.items())
    if has_records:
        rows = {name: row for name, row in rows.items() if row.get("version") != VERSION}
        setup += (("environment", str(document.get("env_name"))),)  # which names torch's version
    benchmarks, facts, numbers = [], [], []
    for name, row in rows.items():
        prefix = name.rpartition(".")[2].partition("_")[0]
        unit = units.get(name) or _UNIT_BY_PREFIX.get(prefix, "unit")
        version = (("benchmark version", str(row["version"])[:8]),) if row.get("version") else ()
        for index, values in enumerate(itertools.product(*row.get("params") or [])):
            id_ = f"{name}({', '.join(map(str, values))})" if values else name
            figures = [_item(row, key, index) for key in ("result", "stats_q_25", "stats_q_75")]
            benchmarks.append(shared(Benchmark(name, id_, None, unit, better_direction(unit))))
            facts.append(shared(_facts(figures[0], setup + version)))
            numbers.append([*figures, *[None] * (len(COLUMNS) - len(figures))])
    table = np.array(numbers, dtype=float).reshape(-1, len(COLUMNS))
    date = int(document.get("date") or 0) // 1000
    return Run(
        machine=str(document.get("params", {}).get("machine") or folder),
        environment=str(document.get("env_name") or "-".join(itertools.chain(*setup))),
        started=max((row.get("started_at") or 0 for row in rows.values()), default=0) / 1000,
        commit=Commit(hash=str(document["commit_hash"]), subject="", parents=(), date=date),
        commit_url=commit_url,
        ceilings={},
        benchmarks=benchmarks,
        facts=facts,
        numbers=np.where(np.isfinite(table), table, np.nan),
        kernel_seconds=[()] * len(facts),
    )


def _rows_v2(document: Json) -> dict[str, Json]:
    columns = document["result_columns"]
    return {
        name: dict(zip(columns, row, strict=False)) for name, row in document["results"].items()
    }


def _rows_v1(document: Json) -> dict[str, Json]:
    """Not asv's own migration, which refuses a file whose statistics lack an interval."""
    rows = {}
    for name, entry in document["results"].items():
        entry = entry if isinstance(entry, dict) else {"result": entry}
        statistics = [each or {} for each in _as_list(entry.get("stats"))]
        rows[name] = {
            "result": _as_list(entry.get("result")),
            "params": entry.get("params"),
            "version": document.get("benchmark_version", {}).get(name),
            "started_at": document.get("started_at", {}).get(name),
            "stats_q_25": [each.get("q_25") for each in statistics],
            "stats_q_75": [each.get("q_75") for each in statistics],
        }
    return rows


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _item(row: Json, column: str, index: int) -> float | None:
    values = _as_list(row.get(column))
    # A `track_` function may have returned anything.
    is_number = index < len(values) and isinstance(values[index], int | float)
    return float(values[index]) if is_number else None


def _facts(value: float | None, setup: Setup) -> Facts:
    if value is None or math.isinf(value):
        return Facts(status="error", setup=setup, reason=_NO_REASON)
    if math.isnan(value):
        return Facts(status="skipped", setup=setup, reason=_NO_REASON)
    return Facts(status="ok", setup=setup)
