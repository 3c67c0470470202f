"""Axes with their values: a matrix, or one entry of `include`, `exclude` or `accept`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench.core import values
from attnbench.core.axis import Reader, Value
from attnbench.core.implementation import WAY, Implementation
from attnbench.core.nodes import (
    Mistake,
    Node,
    Scalar,
    fold,
    items_of,
    named_pairs,
    text_of,
    unknown_key,
)
from attnbench.core.spec import Spec
from attnbench.operators import OPERATORS


@dataclass(frozen=True)
class Grid:
    operator: Spec
    line: int
    axes: Mapping[str, tuple[Value, ...]]  # by folded name
    lines: Mapping[str, int]
    knobs: frozenset[str]  # those of `axes` that are knobs

    @property
    def problem_axes(self) -> dict[str, tuple[Value, ...]]:
        own = self.axes.keys() - self.knobs
        return {name: self.axes[name] for name in self.operator.all_axes() if name in own}

    def covered(self, name: str) -> set[str]:
        """The axes that this one gives, or takes the place of."""
        if not (feature := self.operator.features.get(name)) or name in self.knobs:
            return {self.operator.stands_for.get(name, name)}
        on = (value for value in self.axes[name] if value is not None)
        return {name, *(axis for value in on for axis in feature.stands_for(value))}

    def inheriting(self, parent: "Grid") -> "Grid":
        mine = {axis for name in self.axes for axis in self.covered(name)}
        inherited = {
            name: listed
            for name, listed in parent.axes.items()
            if self.operator.stands_for.get(name, name) not in mine
        }
        axes = {**inherited, **self.axes}
        knobs = frozenset(axes.keys() & (self.knobs | parent.knobs))
        return Grid(self.operator, self.line, axes, {**parent.lines, **self.lines}, knobs)


@dataclass(frozen=True)
class Readers:
    """How to read each axis that a sweep may have."""

    operator: Spec
    by_name: Mapping[str, Reader]
    knobs: frozenset[str]


def axis_readers(
    operator: Spec,
    implementations: Mapping[str, Implementation],
    listed: Collection[str],
    folder: Path,
) -> Readers:
    """A knob of a listed implementation hides the feature of its name, as it came first."""
    built_in = operator.implementations
    own = {name: one for name, one in implementations.items() if one is not built_in.get(name)}
    hiding = knobs_of(entry for name, entry in own.items() if name in listed)
    knobs: dict[str, Reader] = dict.fromkeys(knobs_of(built_in.values()), values.optional_count)
    for name in (WAY, *knobs_of(own.values())):
        if name in hiding or name not in ("op", *operator.all_axes()):
            knobs[name] = values.knob
    axes = {name: axis.read for name, axis in operator.all_axes(folder).items()}
    common = {"op": read_op, "impl": impl_reader(implementations)}
    return Readers(operator, {**common, **axes, **knobs}, frozenset(knobs))


def read_op(node: Node) -> str:
    if ":" in text_of(node, "an operator, or module:Class"):
        return values.target(node)
    try:
        return values.choice("operator", {name: name for name in OPERATORS})(node)
    except Mistake as mistake:
        raise Mistake(node.line, f"{mistake} (your own is named as module:Class)") from None


def impl_reader(names: Iterable[str]) -> Callable[[Node], str]:
    return values.choice("implementation", {name: name for name in names})


def knobs_of(implementations: Iterable[Implementation]) -> list[str]:
    return [fold(knob) for implementation in implementations for knob in implementation.knobs]


def read_grid(node: Node, readers: Readers, other_keys: tuple[str, ...] = ()) -> Grid:
    """`other_keys` may stand among the axes, and are left to the caller."""
    axes: dict[str, tuple[Value, ...]] = {}
    lines: dict[str, int] = {}
    for name, key, value in named_pairs(node, readers.operator.aliases):
        if name in other_keys:
            continue
        if name not in readers.by_name:
            raise unknown_key(key, [*readers.by_name, *other_keys])
        if _is_empty(value):
            raise Mistake(key.line, f"the axis {name} is empty: give it a value, or remove it")
        try:
            axes[name] = values.one_or_more(value, readers.by_name[name])
        except Mistake as mistake:
            raise Mistake(mistake.line, f"{name}: {mistake}") from None
        lines[name] = key.line
    for one, other in readers.operator.stands_for.items():
        if one in axes and other in axes:
            raise Mistake(max(lines[one], lines[other]), f"{one} sets {other}: keep one of the two")
    return Grid(readers.operator, node.line, axes, lines, readers.knobs.intersection(axes))


def read_entry(node: Node, readers: Readers) -> Grid:
    entry = read_grid(node, readers)
    if not entry.axes:
        raise Mistake(node.line, "this entry names no axis: write it as {impl: flash, seq_len: 4k}")
    return entry


def _is_empty(node: Node) -> bool:
    return not node.text if isinstance(node, Scalar) else not items_of(node)
