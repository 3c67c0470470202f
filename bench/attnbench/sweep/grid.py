"""Axes with their values: a matrix, or one entry of `include`, `exclude` or `accept`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench.implementations import BUILT_IN, Implementation
from attnbench.implementations.entry import WAY
from attnbench.sweep import values
from attnbench.sweep.axes import ALIASES, AXES, STANDS_FOR, Reader, Value, all_axes
from attnbench.sweep.nodes import (
    Mistake,
    Node,
    Scalar,
    fold,
    items_of,
    named_pairs,
    unknown_key,
)
from attnbench.workload.features import FEATURES


@dataclass(frozen=True)
class Grid:
    line: int
    axes: Mapping[str, tuple[Value, ...]]  # by folded name
    lines: Mapping[str, int]
    knobs: frozenset[str]  # those of `axes` that are knobs

    @property
    def problem_axes(self) -> dict[str, tuple[Value, ...]]:
        return {name: self.axes[name] for name in AXES if name in self.axes.keys() - self.knobs}

    def covered(self, name: str) -> set[str]:
        """The axes that this one gives, or takes the place of."""
        if name not in FEATURES or name in self.knobs:
            return {STANDS_FOR.get(name, name)}
        on = (value for value in self.axes[name] if value is not None)
        return {name, *(axis for value in on for axis in FEATURES[name].stands_for(value))}

    def inheriting(self, parent: "Grid") -> "Grid":
        mine = {axis for name in self.axes for axis in self.covered(name)}
        inherited = {
            name: listed
            for name, listed in parent.axes.items()
            if STANDS_FOR.get(name, name) not in mine
        }
        axes = {**inherited, **self.axes}
        knobs = frozenset(axes.keys() & (self.knobs | parent.knobs))
        return Grid(self.line, axes, {**parent.lines, **self.lines}, knobs)


@dataclass(frozen=True)
class Readers:
    """How to read each axis that a sweep may have."""

    by_name: Mapping[str, Reader]
    knobs: frozenset[str]


def axis_readers(
    implementations: Mapping[str, Implementation], listed: Collection[str], folder: Path
) -> Readers:
    """A knob of a listed implementation hides the feature of its name, as it came first."""
    own = {
        name: entry for name, entry in implementations.items() if entry is not BUILT_IN.get(name)
    }
    hiding = knobs_of(entry for name, entry in own.items() if name in listed)
    knobs: dict[str, Reader] = dict.fromkeys(knobs_of(BUILT_IN.values()), values.optional_count)
    for name in (WAY, *knobs_of(own.values())):
        if name in hiding or name not in FEATURES:
            knobs[name] = values.knob
    axes = {name: axis.read for name, axis in all_axes(folder).items()}
    return Readers({"impl": impl_reader(implementations), **axes, **knobs}, frozenset(knobs))


def impl_reader(names: Iterable[str]) -> Callable[[Node], str]:
    return values.choice("implementation", {name: name for name in names})


def knobs_of(implementations: Iterable[Implementation]) -> list[str]:
    return [fold(knob) for implementation in implementations for knob in implementation.knobs]


def read_grid(node: Node, readers: Readers, other_keys: tuple[str, ...] = ()) -> Grid:
    """`other_keys` may stand among the axes, and are left to the caller."""
    axes: dict[str, tuple[Value, ...]] = {}
    lines: dict[str, int] = {}
    for name, key, value in named_pairs(node, ALIASES):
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
    for one, other in STANDS_FOR.items():
        if one in axes and other in axes:
            raise Mistake(max(lines[one], lines[other]), f"{one} sets {other}: keep one of the two")
    return Grid(node.line, axes, lines, readers.knobs.intersection(axes))


def read_entry(node: Node, readers: Readers) -> Grid:
    entry = read_grid(node, readers)
    if not entry.axes:
        raise Mistake(node.line, "this entry names no axis: write it as {impl: flash, seq_len: 4k}")
    return entry


def _is_empty(node: Node) -> bool:
    return not node.text if isinstance(node, Scalar) else not items_of(node)
