"""A run as a plotly figure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from plotly.graph_objects import Bar, Figure

from attnbench.core.errors import UsageError
from attnbench.store.saved_runs import SavedRun
from attnbench.text.wording import told_apart

_UNITS = {"seconds": "s", "bytes": "B", "joules": "J", "speedup": "×"}
_UNITS |= {"flops_per_second": "FLOP/s", "bytes_per_second": "B/s"}


def bar_chart(run: SavedRun, rows: Sequence[Mapping[str, Any]], y: str) -> Figure:
    timed = [(one, row) for one, row in zip(run.cases, rows, strict=True) if one.speed]
    numeric = {name: None for _, row in timed for name in row if type(row[name]) in (int, float)}
    if y not in numeric:
        known = f"use one of: {', '.join(numeric)}" if numeric else "no case was timed"
        raise UsageError(f"cannot plot {y!r}: {known}")
    words = {(one.sweep, one.case.problem): [one.sweep, *one.case.traits] for one, _ in timed}
    # What every problem has goes into the heading, and the rest under its bars.
    shared, labels = told_apart(list(words.values()))
    places = {key: place for place, key in enumerate(words)}
    bars: dict[str, dict[int, float | None]] = defaultdict(dict)
    for one, row in timed:
        bars[one.case.contender][places[one.sweep, one.case.problem]] = row.get(y)
    unit = _UNITS.get(y) or _UNITS.get(y.rpartition("_")[2], "")
    return Figure(
        [Bar(name=_text([name]), x=list(own), y=list(own.values())) for name, own in bars.items()],
        layout={
            "title": _text(shared),
            "showlegend": True,
            "xaxis": {
                "tickvals": list(places.values()),
                "ticktext": [*map(_text, labels)],
            },
            "yaxis": {"title": _text([y]), "exponentformat": "SI", "ticksuffix": unit},
        },
    )


def _text(words: Sequence[str]) -> str:
    return escape(" · ".join(words), quote=False)  # plotly reads tags
