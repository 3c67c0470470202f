"""What a gate measured, with all that it takes to decide again: the `--save` file."""

import json
import math
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from attnbench.core.pairs import SideName, Summary, summarise_rounds
from attnbench.core.results import Conditions, Measurement, Timer
from attnbench.store.reading import read_json
from attnbench.sweep.model import DEFAULT_THRESHOLDS

FORMAT_VERSION = 1
FIRST_MAX_PAIRS = 16

Lister = Literal["both", "base", "head"]  # whose sweeps have a case
Seconds = Annotated[float, Field(gt=1e-12, lt=1e6, allow_inf_nan=False)]
Samples = Annotated[tuple[Seconds, ...], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PairedRound(BaseModel, frozen=True):
    """A burst of timed calls on each side, one straight after the other."""

    first: SideName
    base: Samples
    head: Samples


class Pair(BaseModel, frozen=True):
    """One case, as one fresh process for each side measured it."""

    rounds: tuple[PairedRound, ...] = ()
    host_rounds: tuple[PairedRound, ...] = ()
    peak_bytes: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] | None = None
    conditions: Conditions = Conditions()
    figures: dict[str, tuple[Share, Share]] = {}  # of the collected metrics, as (base, head)
    repeatable: tuple[bool | None, bool | None] = (None, None)

    def reading(self, metric: str) -> tuple[float, float] | None:
        """For a metric that is read once in a process."""
        return self.peak_bytes if metric == "memory" else self.figures.get(metric)

    @cached_property
    def by_medians(self) -> Summary:
        """For a device's clock."""
        return summarise_rounds([(median(each.base), median(each.head)) for each in self.rounds])

    @cached_property
    def by_minima(self) -> Summary:
        """For the host's clock, where the rest of the machine only ever adds time."""
        return _minima(self.rounds)

    @cached_property
    def host(self) -> Summary:
        return _minima(self.host_rounds)


def _minima(rounds: tuple[PairedRound, ...]) -> Summary:
    base = min(min(each.base) for each in rounds)
    head = min(min(each.head) for each in rounds)
    return Summary(seconds=base, log_ratio=math.log(head / base))


class Acceptance(BaseModel, frozen=True):
    """An `accept` entry that the change adds, and that matches the case."""

    metric: str  # a metric's name, "removed", "new" or "repeatable"
    up_to: Share | None = None
    reason: str


class CaseLog(BaseModel):
    sweep: str = ""
    sweep_file: str | None = None  # only if the name does not lead to it
    id: str
    threshold: Share = DEFAULT_THRESHOLDS["cuda"]
    listed_by: Lister = "both"
    renamed: bool = False  # the head lists it too, under another name
    replaced: bool = False  # the head drops it, and gives the same kernel other cases
    control: bool = False
    required: bool = False  # the repository's own kernel, in a sweep that goes on listing it
    wants_gpu: bool = False  # its sweep is on the CPU only because there was no GPU
    card: int | None = None  # only if the gate was spread over several
    accept: tuple[Acceptance, ...] = ()
    # Each side's latest status, timer and kernels. The times are in `pairs`.
    base: Measurement | None = None
    head: Measurement | None = None
    pairs: list[Pair]
    # The error rates are divided over that many looks. A file that lacks it had fewer.
    most_pairs: int = Field(default=FIRST_MAX_PAIRS, ge=3)
    lost_pairs: int = 0  # in which the base failed, though it had run before

    @property
    def timer(self) -> Timer:
        timers = [side.timer for side in (self.base, self.head) if side and side.timer]
        return "interpreter" if "interpreter" in timers else timers[0] if timers else "cupti"

    @property
    def concessions(self) -> tuple[str, ...]:
        sides = (side for side in (self.base, self.head) if side)
        return tuple(dict.fromkeys(each for side in sides for each in side.concessions))

    @property
    def failed(self) -> bool:
        return any(side and side.status != "ok" for side in (self.base, self.head))


class Version(BaseModel, frozen=True):
    """What one side ran."""

    commit: str
    work_tree: bool = False  # with whatever edits lay on top of `commit`
    python: str | None = None  # only if the user chose it
    libraries: str = ""


class ShardOf(BaseModel, frozen=True):
    index: int = Field(ge=1)
    count: int = Field(ge=1, le=100_000)
    all_cases: int = Field(ge=0)
    plan: str  # a digest of every shard's cases and limits

    @model_validator(mode="after")
    def _exists(self) -> Self:
        if self.index > self.count:
            raise ValueError(f"there is no shard {self.index} of {self.count}")
        return self


class Recording(BaseModel):
    device: str | None = None
    base: Version | None = None
    head: Version | None = None
    shard: ShardOf | None = None
    notes: list[str] = []
    refusal: str | None = None  # why the two sides' times say nothing about the change
    gaps: list[str] = []  # what should have been among the cases, and is not
    unloaded: list[str] = []  # code that the change edits, and that no case was seen to load
    cases: list[CaseLog]

    @property
    def has_results(self) -> bool:
        return any(case.pairs or case.base or case.head for case in self.cases)


def dump_recording(recording: Recording) -> str:
    fields = recording.model_dump(mode="json", exclude_defaults=True)
    return json.dumps({"version": FORMAT_VERSION, **fields}, separators=(",", ":")) + "\n"


def read_recording(path: Path) -> Recording:
    kind = "a file that `gate --save` wrote"
    return read_json(path, kind, FORMAT_VERSION, Recording.model_validate)
