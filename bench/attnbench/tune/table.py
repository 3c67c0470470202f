"""A GPU's table of tuned knobs, as docs/tuning.md describes it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from attnbench.core.case import DType, Pass
from attnbench.core.drafts import write_text
from attnbench.core.results import Environment
from attnbench.core.values import KnobValue
from attnbench.operators import operator_of
from attnbench.store.reading import read_json
from attnbench.text.units import significant
from attnbench.tune.confirm import Result


class Entry(BaseModel):
    # The operator's own axes, and keys that a later release adds, survive a retune.
    model_config = ConfigDict(extra="allow", frozen=True, populate_by_name=True)

    id: str
    impl: str
    backend: str | None
    pass_: Pass = Field(validation_alias="pass", serialization_alias="pass")
    dtype: DType
    knobs: dict[str, KnobValue]
    seconds: float | None = None
    default_seconds: float | None = None
    triton: str | None = None


class Table(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    version: Literal[1] = 1
    device: str
    entries: tuple[Entry, ...] = ()

    def updated(self, results: Iterable[Result], environment: Environment) -> "Table":
        """Entries for other problems stay."""
        entries = {entry.id: entry for entry in self.entries}
        for result in results:
            if result.verdict != "none":
                entry = self._entry(result, environment)
                # An entry that has just been defended keeps the figures that it won with.
                if result.verdict != "default" or entry.id not in entries:
                    entries[entry.id] = entry
        return self.model_copy(update={"entries": tuple(entries[id_] for id_ in sorted(entries))})

    def _entry(self, result: Result, environment: Environment) -> Entry:
        screening, case = result.screening, result.screening.job.case
        won = result.paired if result.verdict == "faster" else None
        if screening.fastest and result.verdict != "default":
            winner, measurement = screening.fastest
            knobs = dict(winner.case.knobs)
            seconds = won.head if won else measurement.seconds
        else:
            # Written all the same, or another length's new winner would take its place.
            measurement, seconds = screening.default, screening.default.seconds
            knobs = {name: size for tiling in measurement.tiles for name, size in tiling.tuned}
        own_axes = operator_of(case).table_axes or case.axes
        fields = {
            **{axis: case.axes[axis] for axis in ("impl", "pass", "dtype", *own_axes)},
            "id": case.id,
            "backend": measurement.backend,
            "knobs": knobs,
            "seconds": _rounded(seconds),
            "default_seconds": _rounded(won.base) if won else None,
            "triton": environment.triton,
        }
        return Entry.model_validate(fields)


def read_table(path: Path, device: str) -> Table:
    if not path.exists():
        return Table(device=device)
    return read_json(path, "a table that we can add to, so move it away", 1, Table.model_validate)


def write_table(path: Path, table: Table) -> None:
    write_text(path, json.dumps(table.model_dump(by_alias=True), indent=2) + "\n")


def _rounded(seconds: float | None) -> float | None:
    return seconds and significant(seconds, 4)
