"""The base of a built-in operator. Its folder adds a `Case` with a field for each axis."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attnbench.core.axis import Axis
from attnbench.core.implementation import Implementation
from attnbench.core.operator import Operator
from attnbench.core.results import Seen
from attnbench.core.spec import Spec

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler


class BuiltIn(Operator, Spec):
    """`Spec` lists what sweeps need of it, and `Operator` what the check needs."""

    axes: Mapping[str, Axis]
    positional: Sequence[str] = ()  # the inputs that are passed without their names

    @abstractmethod
    def flops(self, case: Any, seen: Seen | None = None) -> int: ...

    @abstractmethod
    def least_bytes(self, case: Any, seen: Seen | None = None) -> int: ...

    def ruler(self, case: Any, entry: Implementation, find_function: FindFunction) -> Ruler:
        from attnbench.operators.plain.ruler import PlainRuler

        return PlainRuler(self, case, entry.tolerance, self.positional)
