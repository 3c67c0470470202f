"""Axes with their values: a matrix, or one entry of `include`, `exclude` or `accept`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from attnbench.implementations import BUILT_IN, Implementation
from attnbench.sweep import values
from attnbench.sweep.axes import ALIASES, AXES, STANDS_FOR, Reader, Value
from attnbench.sweep.nodes import (
    Mistake,
    Node,
    Scalar,
    fold,
    items_of,
    named_pairs,
    unknown_key,
)


@dataclass(frozen=True)
class Grid:
    line: int
    axes: Mapping[str, tuple[Value, ...]]  # by folded name
    lines: Mapping[str, int]

    @property
    def knobs(self) -> list[str]:
        return [name for name in self.axes if name != "impl" and name not in AXES]

    def inheriting(self, parent: "Grid") -> "Grid":
        mine = {STANDS_FOR.get(name, name) for name in self.axes}
        inherited = {
            name: listed
            for name, listed in parent.axes.items()
            if STANDS_FOR.get(name, name) not in mine
        }
        return Grid(self.line, {**inherited, **self.axes}, {**parent.lines, **self.lines})


def axis_readers(implementations: Mapping[str, Implementation]) -> dict[str, Reader]:
    """How to read each axis that a sweep with these implementations may have."""
    own = [entry for name, entry in implementations.items() if entry is not BUILT_IN.get(name)]
    return {
        "impl": values.choice("implementation", {name: name for name in implementations}),
        **{name: axis.read for name, axis in AXES.items()},
        **dict.fromkeys(knobs_of(BUILT_IN.values()), values.optional_count),
        **dict.fromkeys(knobs_of(own), values.knob),
    }


def knobs_of(implementations: Iterable[Implementation]) -> list[str]:
    return [fold(knob) for implementation in implementations for knob in implementation.knobs]


def read_grid(node: Node, readers: Mapping[str, Reader], other_keys: tuple[str, ...] = ()) -> Grid:
    """`other_keys` may stand among the axes, and are left to the caller."""
    axes: dict[str, tuple[Value, ...]] = {}
    lines: dict[str, int] = {}
    for name, key, value in named_pairs(node, ALIASES):
        if name in other_keys:
            continue
        if name not in readers:
            raise unknown_key(key, [*readers, *other_keys])
        if _is_empty(value):
            raise Mistake(key.line, f"the axis {name} is empty: give it a value, or remove it")
        try:
            axes[name] = values.one_or_more(value, readers[name])
        except Mistake as mistake:
            raise Mistake(mistake.line, f"{name}: {mistake}") from None
        lines[name] = key.line
    for one, other in STANDS_FOR.items():
        if one in axes and other in axes:
            raise Mistake(max(lines[one], lines[other]), f"{one} sets {other}: keep one of the two")
    return Grid(node.line, axes, lines)


def read_entry(node: Node, readers: Mapping[str, Reader]) -> Grid:
    entry = read_grid(node, readers)
    if not entry.axes:
        raise Mistake(node.line, "this entry names no axis: write it as {impl: flash, seq_len: 4k}")
    return entry


def _is_empty(node: Node) -> bool:
    return not node.text if isinstance(node, Scalar) else not items_of(node)
