"""A GPU's table of tuned knobs, as docs/tuning.md describes it."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from attnbench.drafts import replacing
from attnbench.errors import AttnbenchError, UsageError
from attnbench.measure.results import Environment
from attnbench.traffic.tiling import MOST_DECODE_QUERIES, SQUARE, padded
from attnbench.tune.confirm import Result
from attnbench.units import significant
from attnbench.workload.case import ELEMENT_BYTES, Case, DType, KnobValue, Pass

REACH = 2  # an entry serves lengths within this factor of its own
MOST_PADDING = 1.02  # beyond that of untuned tiles


class Entry(BaseModel):
    # Keys that a later release adds survive a retune.
    model_config = ConfigDict(extra="allow", frozen=True, populate_by_name=True)

    id: str
    impl: str
    backend: str | None
    pass_: Pass = Field(validation_alias="pass", serialization_alias="pass")
    dtype: DType
    seq_len: PositiveInt
    kv_len: PositiveInt
    head_dim: PositiveInt
    causal: bool
    window: PositiveInt | None
    knobs: dict[str, KnobValue]
    seconds: float | None = None
    default_seconds: float | None = None
    triton: str | None = None

    def ratios(self, case: Case) -> tuple[float, float]:
        return case.seq_len / self.seq_len, case.kv_len / self.kv_len

    def serves(self, case: Case, backend: str | None) -> bool:
        """As `attnkernels.tuned` decides it. Only flash has a backend."""
        return (
            backend is not None
            and self.backend == backend
            and (self.pass_, self.causal) == (case.pass_, case.causal)
            and (self.window is None) == (case.window is None)
            and ELEMENT_BYTES[self.dtype] == ELEMENT_BYTES[case.dtype]
            and padded(self.head_dim) == padded(case.head_dim)
            and (self.seq_len <= MOST_DECODE_QUERIES) == (case.seq_len <= MOST_DECODE_QUERIES)
            and all(1 / REACH <= ratio <= REACH for ratio in self.ratios(case))
            and self._pads_little(case.seq_len)
        )

    def _pads_little(self, queries: int) -> bool:
        block_m = self.knobs.get("block_m")
        if queries == self.seq_len or not (isinstance(block_m, int) and block_m > 0):
            return True
        tuned, untuned = (math.ceil(queries / block) * block for block in (block_m, SQUARE[0]))
        return tuned <= MOST_PADDING * untuned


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
            knobs = self._knobs_near(case, measurement.backend)
        return Entry(
            id=case.id,
            impl=case.impl,
            backend=measurement.backend,
            pass_=case.pass_,
            dtype=case.dtype,
            seq_len=case.seq_len,
            kv_len=case.kv_len,
            head_dim=case.head_dim,
            causal=case.causal,
            window=case.window,
            knobs=knobs,
            seconds=_rounded(seconds),
            default_seconds=_rounded(won.base) if won else None,
            triton=environment.triton,
        )

    def _knobs_near(self, case: Case, backend: str | None) -> dict[str, KnobValue]:
        """What flash has been taking from this table for the case."""

        def distance(entry: Entry) -> float:
            return sum(abs(math.log(ratio)) for ratio in entry.ratios(case))

        serving = [entry for entry in self.entries if entry.serves(case, backend)]
        return min(serving, key=distance).knobs if serving else {}


def read_table(path: Path, device: str) -> Table:
    try:
        return Table.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Table(device=device)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        why = f"{'.'.join(map(str, first['loc'])) or 'file'}: {first['msg']}"
        raise UsageError(f"{path} is no table that we can add to ({why}): move it away") from None


def write_table(path: Path, table: Table) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(json.dumps(table.model_dump(by_alias=True), indent=2) + "\n")
    except OSError as error:
        raise AttnbenchError(f"cannot write {path}: {error.strerror}") from None


def _rounded(seconds: float | None) -> float | None:
    return seconds and significant(seconds, 4)
