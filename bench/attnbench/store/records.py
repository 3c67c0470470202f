"""The lines of a records file. Each is a JSON object with a `version` and a `kind`.

Fields at their defaults are left out, and unknown ones are ignored: so add fields with defaults,
rename none, and change no default. Times are in seconds and sizes in bytes. A key with no comment
is as in `attnbench run --json`, and `core/results.py` describes a result's own.
"""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from attnbench.core.case import Device, Settings
from attnbench.core.errors import first_fault
from attnbench.core.results import Ceilings, Environment, Kernel
from attnbench.core.values import KnobValue
from attnbench.project.git import Commit

FORMAT_VERSION = 1
LAST_SECOND = 253_402_300_799  # of the year 9999, where Python's dates end


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What the lines after it were measured on."""

    version: Literal[1] = 1
    kind: Literal["run"] = "run"
    started: Annotated[float, Field(ge=0, le=LAST_SECOND)]  # Unix time
    commit: Commit  # its hash, subject, parents, and date in Unix time
    environment: Environment
    ceilings: dict[str, Ceilings]  # by device
    commit_url: str | None = None  # followed by a hash, it leads to that commit's diff
    shard: tuple[int, int] | None = None  # K of N


@dataclass(frozen=True, kw_only=True)
class KernelRecord:
    """Kernels' names are long and recur, so cases refer to them by a key."""

    version: Literal[1] = 1
    kind: Literal["kernel"] = "kernel"
    key: str
    kernel: Kernel


class CaseRecord(BaseModel, extra="allow", frozen=True, allow_inf_nan=False):
    """A `Result`. These keys hold its case and what is packed; the others are its own fields."""

    version: Literal[1] = 1
    kind: Literal["case"] = "case"
    sweep: str
    id: str
    op: str = "softmax"
    axes: dict[str, KnobValue] = {}  # but for those below; older records have them only in the id
    own_axes: Settings = ()  # of a user's operator
    knobs: Settings = ()  # as [name, value], since the id lacks types
    features: Settings = ()  # those that are on, resolved
    inputs_digest: str = ""  # of the captured tensors that it replayed; older records lack it
    device: Device = "cuda"
    seconds: Annotated[float, Field(ge=0)] | None = None  # the median
    offsets: tuple[int, ...] = ()  # in order, each sample is seconds * (1 + offset / 10000)
    kernels: tuple[str, ...] = ()  # the keys of `kernel` lines earlier in the file
    kernel_seconds: tuple[Annotated[float, Field(ge=0)] | None, ...] = ()  # in the same order
    # As [name, value]: error, error_max, error_naive, prepare_seconds, prepare_bytes, launches
    # and joules.
    figures: tuple[tuple[str, int | float], ...] = ()
    quick: bool = False  # from `asv run --quick`: never replaces a full measurement
    recipe: str = ""  # a digest of how the case was called; a run resumes only if it is unchanged


@dataclass(frozen=True, kw_only=True)
class CountersRecord:
    """Bytes that the hardware counted for one call."""

    version: Literal[1] = 1
    kind: Literal["counters"] = "counters"
    sweep: str
    id: str
    hbm_read_bytes: int
    hbm_write_bytes: int
    l2_bytes: int


@dataclass(frozen=True, kw_only=True)
class EndRecord:
    """The run was not interrupted, so the next one starts afresh."""

    version: Literal[1] = 1
    kind: Literal["end"] = "end"


Record = RunRecord | KernelRecord | CaseRecord | CountersRecord | EndRecord

_RECORD: TypeAdapter[Record] = TypeAdapter(
    Annotated[Record, Field(discriminator="kind")], config=ConfigDict(allow_inf_nan=False)
)


def encode(record: Record) -> bytes:
    fields = _RECORD.dump_python(record, exclude_defaults=True)
    line = json.dumps(
        {"version": record.version, "kind": record.kind, **fields},
        separators=(",", ":"),
        ensure_ascii=False,
        allow_nan=False,
    )
    return line.encode(errors="replace") + b"\n"


def decode(line: bytes) -> Record | None:
    """None for a kind of line that a later release added. Raises ValueError for a bad line."""
    try:
        return _RECORD.validate_json(line)
    except ValidationError as invalid:
        error, fault = invalid.errors()[0], first_fault(invalid)
    if error["type"] == "json_invalid":
        raise ValueError("not JSON")
    fields = json.loads(line)
    if isinstance(fields, dict) and fields.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"format version {fields['version']!r} needs a newer attnbench")
    if error["type"] == "union_tag_invalid":
        return None
    raise ValueError(fault)
