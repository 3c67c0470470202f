"""How a metric describes itself. Lower is better in all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from attnbench.core.results import Measurement
from attnbench.text import units


class Trial(Protocol):
    """What a worker knows of a case that it has timed."""

    @property
    def launches(self) -> int | None: ...
    @property
    def prepare_times(self) -> Sequence[float]: ...
    def prepare_bytes(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class Limit:
    """How much a change may add before the gate is red: the larger of `share` and `slack`."""

    red: str | None  # the verdict beyond it; None if it is only reported
    share: float | None = None  # None for the sweep's threshold
    slack: float = 0.0  # in the metric's unit


@dataclass(frozen=True, kw_only=True)
class AsvForm:
    function: str
    type: str


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str  # in `accept`, the gate's JSON and the dashboard's address
    title: str  # in a sentence
    label: str  # as a heading
    unit: str
    words: tuple[str, str]  # for a fall, and for a rise
    limit: Limit
    # Its values in a measurement. By default, the figure of its name that `collect` gave.
    samples: Callable[[Measurement], Sequence[float | None]] | None = None
    # Runs in the worker once a case has been timed. It gives figures by name.
    collect: Callable[[Trial], Mapping[str, float]] | None = None
    # If it has several figures: their names, by the keys of its object in `--json`.
    parts: Mapping[str, str] | None = None
    # Figures for which this differs were taken in different ways, and are never compared.
    method: Callable[[Measurement], object] = lambda measurement: None
    followed: bool = True  # whether the history looks for its change points
    floor: float | None = None  # the smallest that it reports; None for the gate's default
    timed: bool = False  # so it is noisy, and means nothing in Triton's interpreter
    asv: AsvForm | None = None

    def values(self, measurement: Measurement) -> list[float]:
        if self.timed and measurement.timer == "interpreter":
            return []
        found = self.samples(measurement) if self.samples else [measurement.figures.get(self.name)]
        return [value for value in found if value is not None]

    def json_keys(self, measurement: Measurement) -> Mapping[str, Any]:
        """What it adds to a case of `run --json`, beyond the measurement's own fields."""
        figures = measurement.figures
        if self.parts and self.name in figures:
            return {self.name: {key: figures[name] for key, name in self.parts.items()}}
        return {} if self.samples else {self.name: figures.get(self.name)}

    def read(self, case: Mapping[str, Any]) -> Mapping[str, Any]:
        """The figures that `json_keys` was made from."""
        found = case.get(self.name)
        if self.parts and isinstance(found, dict):
            return {name: found.get(key) for key, name in self.parts.items()}
        return {} if self.samples or found is None else {self.name: found}

    def show(self, value: float | None) -> str:
        return units.in_unit(value, self.unit)
