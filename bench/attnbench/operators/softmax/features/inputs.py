"""The values that are timed: N(0,1), a pattern that real models show, or a captured file."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Point, Probe
from attnbench.core.files import find_file
from attnbench.core.lengths import Run, format_runs
from attnbench.core.nodes import Mistake, Node, show, text_of
from attnbench.operators.softmax import captured
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Case, Inputs

PEAKED_GAIN, SINK_NATS, OUTLIER_NATS = 8, 70, 80


def _peaked(inputs: Inputs) -> None:
    inputs.q.mul_(PEAKED_GAIN)


def _sink(inputs: Inputs) -> None:
    queries, keys = inputs.reserve(0)
    inputs.lead(queries, [run[:, 0] for run in inputs.by_run(keys, "keys")], SINK_NATS)


def _outlier(inputs: Inputs) -> None:
    """The last query of the middle request and head, and a key a third of the way along."""
    from attnbench.operators.softmax.cost import visible_keys

    case = inputs.case
    queries, keys = inputs.reserve(0)
    index = max(range(len(case.runs)), key=lambda index: case.runs[index].keys)
    run, head = case.runs[index], case.heads // 2
    seen = visible_keys(case, run, run.queries - 1)
    query = inputs.by_run(queries, "queries")[index][run.requests // 2, -1, head]
    own_keys = inputs.by_run(keys, "keys")[index][run.requests // 2]
    key = own_keys[seen[len(seen) // 3], head * case.kv_heads // case.heads]
    inputs.lead(query, key, OUTLIER_NATS)


PATTERNS = {"peaked": _peaked, "sink": _sink, "outlier": _outlier}


class InputValues(Feature):
    description = "normal (default), peaked, sink, outlier, or a captured .safetensors file."
    schema = {"anyOf": [{"enum": ["normal", *PATTERNS]}, {"type": ["string", "null"]}]}  # noqa: RUF012
    needs_support = False

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node) or (text := text_of(node, "a word or a file")).lower() == "normal":
            return None
        if text.lower() in PATTERNS:
            return text.lower()
        name, call = captured.split(text)
        if not name.endswith(captured.SUFFIX):
            advice = f"use normal, {', '.join(PATTERNS)}, or a {captured.SUFFIX} file"
            raise Mistake(node.line, f"unknown inputs {show(node)}: {advice}")
        path = captured.join(str(find_file(node, name, folder)), call)
        try:
            calls = captured.describe_calls(path)
        except ValueError as error:
            raise Mistake(node.line, f"{name}: {error}") from None
        return next(iter(calls)) if call else path

    def file_named(self, text: str) -> str:
        return captured.split(text)[0] if captured.is_reference(text) else ""

    def stands_for(self, value: str) -> Sequence[str]:
        return () if value in PATTERNS else captured.AXES

    def expand(self, point: Point) -> Sequence[Point]:
        if point[self.name] in PATTERNS:
            return [{}]
        calls = captured.describe_calls(point[self.name])
        return [{self.name: call, **_sizes(found, point)} for call, found in calls.items()]

    def defaults(self, point: Point) -> Point:
        if point[self.name] in PATTERNS:
            return {}
        found = _described(point[self.name])
        options = found.options | ({} if "tokens" in point else {"batch": found.shapes["batch"]})
        runs = _runs(found, _batch(found, point))
        return options | ({"requests": format_runs(runs)} if runs else {})

    def objection(self, case: Case) -> str | None:
        if case.feature(self.name) in PATTERNS or len(case.runs) == 1:
            return None
        own = format_runs(_runs(_described(case.feature(self.name)), case.batch))
        return None if own == case.feature("requests") else "these are not the capture's lengths"

    def spell(self, value: str) -> str:
        return Path(value).name

    def timed_probe(self, case: Case) -> Probe:
        value = case.feature(self.name)
        shape = PATTERNS.get(value) or partial(captured.load_call, value)
        return Probe(f"the values of {self.spell(value)}", shape, True, every_value=True)


def _described(call: str) -> captured.Description:
    return next(iter(captured.describe_calls(call).values()))


def _batch(found: captured.Description, point: Point) -> int:
    by_tokens = "tokens" in point and max(point["tokens"] // found.shapes["seq_len"], 1)
    return int(by_tokens or point.get("batch") or found.shapes["batch"])


def _runs(found: captured.Description, batch: int) -> list[Run]:
    """A larger batch repeats the captured requests."""
    return [Run(1, *pair) for pair in islice(cycle(found.lengths), batch)]


def _sizes(found: captured.Description, point: Point) -> Point:
    sizes = {axis: size for axis, size in found.shapes.items() if axis != "batch"}
    if "tokens" not in point and (runs := _runs(found, _batch(found, point))):
        _, sizes["seq_len"], sizes["kv_len"] = map(max, zip(*runs, strict=True))
    return sizes
