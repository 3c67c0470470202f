"""A user's operator as the harness sees it. Only workers run its code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from attnbench.core import values
from attnbench.core.axis import Axis, Reader
from attnbench.core.case import Case
from attnbench.core.feature import Feature, Point
from attnbench.core.implementation import REFERENCE, Implementation
from attnbench.core.lengths import short
from attnbench.core.nodes import fold
from attnbench.core.spec import Definition, Spec
from attnbench.core.timing import Timing

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler


@dataclass(frozen=True, kw_only=True)
class UsersCase(Case):
    """It holds all that a report needs, so stored results open without the user's code."""

    known_features: ClassVar[Mapping[str, Feature]] = {"timing": Timing("timing")}

    op: str  # type: ignore[misc]  # module:Class

    @property
    def shape(self) -> Sequence[str | bool]:
        """Without the module, so that the class can move and keep its history."""
        words = (
            on is not False and f"{name}={on}".removesuffix("=True") for name, on in self.own_axes
        )
        return [self.op.partition(":")[2], *words]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        sizes = {
            f"{name}={on}": f"{name}={short(on)}"
            for name, on in self.own_axes
            if type(on) is int and on
        }
        return [sizes.get(str(word), word) for word in self.shape]


class UsersSpec(Spec):
    case_type = UsersCase
    implementations: Mapping[str, Implementation] = {"reference": REFERENCE}
    baselines = ("reference",)
    baseline_title = "the reference"

    def __init__(self, definition: Definition | None = None) -> None:
        """Only to read a sweep does it need the definition."""
        self.definition = definition
        defaults = definition.axes if definition else ()
        self.axes = {fold(name): Axis(_reader(on), {}, "") for name, on in defaults}

    def resolve(self, point: Point) -> Point:
        assert self.definition
        own = tuple((name, point.get(fold(name), on)) for name, on in self.definition.axes)
        return {"op": self.definition.target, "own_axes": own}

    def needs_counting(self, case: Case) -> bool:
        return True

    def ruler(self, case: Case, entry: Implementation, find_function: FindFunction) -> Ruler:
        from attnbench.operators.plain.ruler import PlainRuler

        return PlainRuler(find_function(case.op)(), case, entry.tolerance)


def _reader(default: values.KnobValue) -> Reader:
    if isinstance(default, bool):
        return values.flag
    if isinstance(default, int):
        return values.count if default > 0 else values.integer
    return values.number if isinstance(default, float) else values.knob
