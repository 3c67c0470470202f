"""A case as a sweep speaks of it: its values by axis, and the patterns that match them."""

from collections.abc import Mapping
from dataclasses import dataclass

from attnbench.core.case import Case
from attnbench.core.values import KnobValue


def axis_values(case: Case) -> dict[str, KnobValue | None]:
    """The case's values, by the lower-case names that a matrix gives its axes."""
    on = {
        name.lower(): value
        for name, value in case.axes.items()
        if value or name not in case.known_features
    }
    return on | {name.lower(): value for name, value in case.knobs}


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """Matches a case whose value on each of these axes is one of those listed."""

    axes: Mapping[str, tuple[KnobValue | None, ...]]

    def matches(self, case: Case) -> bool:
        values = axis_values(case)
        return all(values.get(axis) in wanted for axis, wanted in self.axes.items())
